"""From Python to a flat graph of simple ATen operators.

Dynamo and AOTAutograd do the capturing and differentiating, and `capture` drives them. What is
ours is the choice of `decompositions`, and the `passes` that tidy the result. `user_passes`,
`patterns` and `opaque` let a user edit either graph. `input_checks` runs before every call.
"""
