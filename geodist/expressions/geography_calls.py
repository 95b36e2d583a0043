"""PostGIS's other spellings of geography, as the casts and calls that joins and the binder know."""

from sqlglot import exp

from geodist.errors import GeodistError

_CASTS = {"geography", "st_geogfromtext", "st_geographyfromtext", "st_geogfromwkb"}
# The number of arguments before `use_spheroid`.
_MEASURES = {"st_area": 1, "st_length": 1, "st_perimeter": 1, "st_distance": 2, "st_dwithin": 3}
_MOST_STRETCH = 1.01  # No way over the ellipsoid is longer than over the sphere by more.


def respell_geography(tree: exp.Expr) -> None:
    """Changes the calls below the root, in place. The parameters must have their values."""
    for call in reversed(list(tree.find_all(exp.Anonymous, exp.StDistance))):  # The inner ones first.
        if (plain := _respelled(call)) is not call:
            call.replace(plain)


def _respelled(call: exp.Expr) -> exp.Expr:
    name = "st_distance" if isinstance(call, exp.StDistance) else call.name.lower()
    arguments = call.expressions or list(call.iter_expressions())
    if name in _CASTS and len(arguments) == 1:
        return _geography(arguments[0])
    if len(arguments) - 1 != _MEASURES.get(name):
        return call
    spelled = "ST_Distance" if name == "st_distance" else call.name
    first, *others, flag = arguments
    if isinstance(flag, exp.PropertyEQ | exp.Kwarg) and flag.this.name.lower() == "use_spheroid":
        flag = flag.expression
    use_spheroid = flag.this if isinstance(flag, exp.Boolean) else flag.meta.get("value")
    if not isinstance(use_spheroid, bool):
        return call
    if use_spheroid:
        return exp.Anonymous(this=spelled, expressions=[_geography(first), *others])
    if not others:
        raise GeodistError(f"{call.name} measures only on the ellipsoid. Leave out its last argument.")
    distance = exp.Anonymous(this="ST_DistanceSphere", expressions=[first, others[0]])
    if name == "st_distance":
        return distance
    if others[1].is_string:
        raise GeodistError(f"On a sphere, the distance of {call.name} is a number of metres, not {others[1].name!r}.")
    # The first test lets a join use its index.
    reach = exp.paren(others[1]) * _MOST_STRETCH
    near = exp.Anonymous(this=call.name, expressions=[_geography(first.copy()), others[0].copy(), reach])
    return exp.paren(exp.and_(near, distance <= exp.paren(others[1])))


def _geography(value: exp.Expr) -> exp.Expr:
    return exp.Cast(this=value, to=exp.DataType.build("geography"))
