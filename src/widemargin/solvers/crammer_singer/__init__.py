"""All classes in one problem (Crammer and Singer 2001):

    minimise ½‖W‖² + Σ costᵢ·max over m of marginᵢₘ,  marginᵢₘ = [m ≠ yᵢ] + scoreᵢₘ - scoreᵢy

The maximum is over shares q on the simplex, which are the dual's variables: row i pulls class m's
weights by costᵢ·([m = yᵢ] - qᵢₘ)·xᵢ.
"""
