"""The hard margin, found as the nearest points of the two classes' convex hulls.

With zᵢ = yᵢxᵢ, the problem is

    minimise ‖v‖, v = Σ λᵢzᵢ, over λ ≥ 0 that sums to 1 in each group.

With an intercept the groups are the two classes, and the margin is ‖v‖/2. Without one, all rows
form one group and the margin is ‖v‖. The problem is always bounded, and if v = 0 then λ is the
witness that no plane separates the classes.
"""
