"""The failure drill at full size: 500 runs with effects on three workers."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from cluster.drill import drill
from cluster.servers import cluster

if __name__ == "__main__":
    with cluster() as (folder, postgres, temporal):
        seen = drill(folder, postgres, postgres.url(), temporal, runs=500, kills=10, seconds=120)
    print(json.dumps(seen, indent=2))
