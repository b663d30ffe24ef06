import subprocess
import sys

SCRIPT = """
import sys

import numpy as np

from trajecta_models.inference import cmdstan, libraries

cmdstan.find_existing_cmdstan()
libraries.array_stats.psislw(np.random.default_rng(1).normal(size=100))
print([name for name in ("pandas", "scipy.signal", "scipy.spatial", "scipy.stats") if name in sys.modules])
print(sys.get_lazy_imports(), sys.get_lazy_imports_filter())
print(libraries.optimize.linprog([1], bounds=(2, 3)).x)
"""


def test_unused_dependencies_load_only_on_use_and_the_import_mode_is_restored():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["[]", "normal None", "[2.]"]
