"""The twelve questions of Apache SpatialBench, on a database that loaders/spatialbench.py has filled.

The tables have no CRS, so all measures are in degrees, as in the benchmark.
"""

import argparse
import sys
from pathlib import Path

import shapely

import geodist as gd

SEDONA = shapely.Point(-111.761, 34.8697)
DEGREES_IN_A_METRE = 0.000009
PARAMETERS = {
    "centre": SEDONA,
    "town": shapely.box(-111.906, 34.7347, -111.616, 35.0047),
    "region": shapely.box(-112.211, 34.4197, -111.311, 35.3197),
    "zone": "Coconino County",
    "metre": DEGREES_IN_A_METRE,
}

QUESTIONS = {
    "Trips that start near the centre, nearest first": """
        SELECT t_tripkey AS trip, ST_X(t_pickuploc) AS x, ST_Y(t_pickuploc) AS y, t_pickuptime AS started,
               ST_Distance(t_pickuploc, $centre) AS distance
        FROM trip WHERE ST_DWithin(t_pickuploc, $centre, 0.45)
        ORDER BY distance, trip""",
    "Trips that start in one zone": """
        SELECT count(*) AS trips FROM trip
        WHERE EXISTS (FROM zone WHERE z_name = $zone AND ST_Intersects(z_boundary, t_pickuploc))""",
    "Trips around the town in each month": """
        SELECT date_trunc('month', t_pickuptime) AS month, count(*) AS trips, avg(t_distance) AS distance,
               avg(t_dropofftime - t_pickuptime) AS duration, avg(t_fare) AS fare
        FROM trip WHERE ST_DWithin(t_pickuploc, $town, 0.045)
        GROUP BY ALL ORDER BY month""",
    "Where the thousand best-tipped trips start": """
        WITH generous AS (FROM trip ORDER BY t_tip DESC, t_tripkey LIMIT 1000)
        SELECT z_zonekey AS zone, z_name AS name, count(*) AS trips
        FROM generous JOIN zone ON ST_Contains(z_boundary, t_pickuploc)
        GROUP BY ALL ORDER BY trips DESC, zone""",
    "The area that a regular customer's destinations span in a month": """
        WITH months AS (
            SELECT t_custkey AS c_custkey, date_trunc('month', t_pickuptime) AS month,
                   ST_Collect(t_dropoffloc) AS destinations, count(*) AS trips
            FROM trip GROUP BY ALL HAVING trips > 5)
        SELECT c_custkey AS customer, c_name AS name, month, ST_Area(ST_ConvexHull(destinations)) AS area, trips
        FROM months JOIN customer USING (c_custkey)
        ORDER BY trips DESC, customer, month""",
    "Trips from each zone that reaches into the region": """
        SELECT z_zonekey AS zone, z_name AS name, count(*) AS trips, avg(t_totalamount) AS amount,
               avg(t_dropofftime - t_pickuptime) AS duration
        FROM zone JOIN trip ON ST_Contains(z_boundary, t_pickuploc)
        WHERE ST_Intersects(z_boundary, $region)
        GROUP BY ALL ORDER BY trips DESC, zone""",
    "How much longer each trip was than the straight line": """
        SELECT t_tripkey AS trip, t_distance AS driven, ST_Distance(t_pickuploc, t_dropoffloc) / $metre AS straight,
               driven / nullif(straight, 0) AS detour
        FROM trip ORDER BY detour DESC, driven DESC, trip""",
    "Trips that start near each building": """
        SELECT b_buildingkey AS building, b_name AS name, count(*) AS trips
        FROM building, trip WHERE ST_DWithin(b_boundary, t_pickuploc, 0.0045)
        GROUP BY ALL ORDER BY trips DESC, building""",
    "Buildings that overlap, by intersection over union": """
        SELECT a.b_buildingkey AS one, b.b_buildingkey AS other,
               ST_Area(a.b_boundary) AS area, ST_Area(b.b_boundary) AS other_area,
               ST_Area(ST_Intersection(a.b_boundary, b.b_boundary)) AS shared,
               if(shared = 0, 0, coalesce(shared / nullif(area + other_area - shared, 0), 1)) AS likeness
        FROM building a, building b WHERE ST_Intersects(a.b_boundary, b.b_boundary) AND one < other
        ORDER BY likeness DESC, one, other""",
    "Trips from every zone, also from those with none": """
        WITH served AS (
            SELECT z_zonekey, avg(t_dropofftime - t_pickuptime) AS duration, avg(t_distance) AS distance,
                   count(*) AS trips
            FROM trip JOIN zone ON ST_Contains(z_boundary, t_pickuploc) GROUP BY ALL)
        SELECT z_zonekey AS zone, z_name AS name, duration, distance, coalesce(trips, 0) AS trips
        FROM zone LEFT JOIN served USING (z_zonekey)
        ORDER BY duration DESC, zone""",
    "Trips that end in another zone than they start in": """
        SELECT count(*) AS trips FROM trip, zone origin, zone destination
        WHERE ST_Contains(origin.z_boundary, t_pickuploc) AND ST_Contains(destination.z_boundary, t_dropoffloc)
          AND origin.z_zonekey <> destination.z_zonekey""",
    "The five buildings nearest to the start of each trip": """
        SELECT t_tripkey AS trip, t_pickuploc AS start, b_buildingkey AS building, b_name AS name,
               ST_Distance(t_pickuploc, b_boundary) AS distance
        FROM trip JOIN building ON ST_KNN(t_pickuploc, b_boundary, 5)
        ORDER BY distance, building, trip""",
}


def ask(db: gd.Database, number: int, **changed: object) -> gd.Table:
    """Question 1 to 12. Keywords replace `PARAMETERS`."""
    text = list(QUESTIONS.values())[number - 1]
    return db.sql(text, {name: value for name, value in (PARAMETERS | changed).items() if f"${name}" in text})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m queries.spatialbench", description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("--only", nargs="+", type=int, choices=range(1, len(QUESTIONS) + 1), metavar="NUMBER")
    parser.add_argument("--zone", default=PARAMETERS["zone"], help="of question 2; among stand-in zones, try Arizona")
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler (default: run embedded)")
    args = parser.parse_args()
    if not args.database.is_dir():
        sys.exit(f"error: there is no database at {args.database}")
    try:
        with gd.connect(args.database, cluster=args.cluster) as db:
            for number, question in enumerate(QUESTIONS, start=1):
                if not args.only or number in args.only:
                    answer = ask(db, number, zone=args.zone)
                    print(f"\n{number}. {question}: {answer.count():,}\n{answer.head().to_string(index=False)}")
    except gd.GeodistError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
