"""Print the API reference, as Markdown, from the docstrings of the public names."""

import inspect
import re

import widemargin

GROUPS = {
    "Tables and model files": "fit_table TableModel TableClassifier TableRegressor "
    "Contributions write_report save load to_sklearn",
    "The hard margin": "max_margin MarginResult Witness Proof HardMarginSVC plot_margin",
    "Kernel models": "SVC NuSVC SVR NuSVR OneClassSVM SVCCV SVRCV",
    "Local models": "LocalSVC LocalSVR",
    "Linear models": "LinearSVC LinearSVR l1_min_c",
    "Many fits in one call": "cross_val_score cross_val_predict permutation_test_score "
    "searchlight fit_each RFE RFECV",
    "Geometry": "Hyperplane standardize Scaling diagnose_scale ScaleDiagnosis",
    "Descent": "descend Descent Verdict stable_steps step_map StepMap margin_descent "
    "MarginDescent plot_descent plot_step_map plot_margin_descent",
    "Certificates and errors": "Certificate Status NotSeparableError UndecidedError ScaleWarning",
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def section(title, body):
    if title == "Examples":
        return f"```python\n{body}\n```"
    items = (" ".join(item.replace("\n", " —", 1).split()) for item in re.split(r"\n(?=\S)", body))
    return f"{title}:\n\n" + "\n".join(re.sub(r"^(.*?)(?= —|$)", r"- `\1`", item) for item in items)


def methods(kind):
    for name in dir(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        member = vars(owner).get(name)
        if name[0] == "_" or not owner.__module__.startswith("widemargin"):
            continue
        if "prob" in name and kind is widemargin.HardMarginSVC:  # inherited, and never available
            continue
        function = getattr(member, "fn", member)  # scikit-learn wraps those that depend on options
        is_property = isinstance(member, property)
        if (is_property or inspect.isfunction(function)) and function.__doc__:
            call = "" if is_property else signature(function)
            yield f"- `{name}{call}` — {function.__doc__.splitlines()[0]}"


def entry(name):
    item = getattr(widemargin, name)
    is_called = inspect.isfunction(item) or hasattr(item, "fit")
    text, *parts = re.split(r"\n+(\w+)\n-{3,}\n", inspect.cleandoc(item.__doc__))
    blocks = [f"### {name}", *([f"`{name}{signature(item)}`"] if is_called else []), text]
    blocks += map(section, parts[::2], parts[1::2])
    if inspect.isclass(item) and (listed := list(methods(item))):
        blocks.append("Methods and properties:\n\n" + "\n".join(listed))
    return "\n\n".join(blocks)


def page():
    assert sorted(" ".join(GROUPS.values()).split()) == sorted(widemargin.__all__)
    blocks = [
        "# API reference",
        "Every name is imported from `widemargin`. `make api` writes this page.",
    ]
    for title, names in GROUPS.items():
        blocks += [f"## {title}", *map(entry, names.split())]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(page(), end="")
