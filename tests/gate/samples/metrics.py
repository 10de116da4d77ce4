"""Its results are computed outside torch, and stand beside times."""

import json
import os
import random
import time

start = time.perf_counter()
random.Random(0).random()
for epoch in range(2):
    print(f"epoch {epoch}: accuracy {epoch / 4}, took {time.perf_counter() - start:.1f}")
folder = os.path.join("runs", time.strftime("%Y-%m-%d"))
os.makedirs(folder, exist_ok=True)
with open(os.path.join(folder, "metrics.json"), "w") as file:  # dump
    json.dump({"kappa": 1 / 3, "runtime": time.perf_counter() - start}, file)
