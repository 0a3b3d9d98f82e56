"""All classes in one problem (Crammer and Singer 2001):

    minimise ½‖W‖² + Σ costᵢ·max over m of marginᵢₘ,  marginᵢₘ = [m ≠ yᵢ] + scoreᵢₘ - scoreᵢy

The maximum is over the dual variables q, which lie on the simplex. Row i adds to class m's weights
the vector costᵢ·([m = yᵢ] - qᵢₘ)·xᵢ.
"""
