"""CPU time and peak memory of reading 8 signals from CSV, start-up included, beside pandas."""

import sys
import tempfile
from pathlib import Path

from measure import cost_of, machine, write_pump

READERS = {
    "cmkit": "from cmkit.files import open_table\nfor block in open_table(path).blocks(): pass",
    "pandas": "import pandas\npandas.read_csv(path, index_col=0, engine='pyarrow')",
}

if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        for rows in (1000, 500_000, 5_000_000):
            path = write_pump(Path(folder, "pump.csv"), rows)
            for name, code in READERS.items():
                command = sys.executable, "-c", f"path = {str(path)!r}\n{code}"
                cost = cost_of(*command, repeat=3)
                print(f"{rows:>10} rows  {name:6}  {cost.cpu:5.2f} CPU s  {cost.megabytes:5.0f} MB")
