"""The grounder on Rooms/tune: objects matched one to one, instances picked, and reliability.

python scripts/objects.py [name=value ...]
"""

import sys

import pandas as pd

import afford_lib as al
from afford_lib.cli import parse_values

model = al.WorldAfford(al.Settings(**parse_values(sys.argv[1:])))
objects = al.studies.score_objects(model, "Rooms/tune")
picks = al.studies.score_instances(model, "Rooms/tune")
picked = al.results_table({"picking one instance": picks}, ["right"]).assign(objects=len(picks))
table = pd.concat([al.studies.object_table(objects).round(3), picked])
al.studies.save_study("results/objects", {"objects": objects, "picks": picks}, table)
print(table.to_string())

regions = {name: al.studies.score_regions(model, name) for name in ("Rooms/tune", "Scenes/tune")}
al.plots.reliability(regions).savefig("docs/images/reliability.png")
