"""Linear SVMs with a soft margin, solved to a duality gap.

    minimise ½‖w‖² + Σ costᵢ·loss(targetᵢ - w·xᵢ - b)

The dual has a multiplier βᵢ for each row, with w = Σβᵢxᵢ, and Σβᵢ = 0 if the intercept is free.
Solvers hold βᵢ/costᵢ, so a row of cost 0 drops out with no special case.
"""
