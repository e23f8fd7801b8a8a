import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import unique

PAGE = Path(__file__).parents[2] / "docs" / "client.md"


@pytest.mark.parametrize(
    ("language", "runner", "printed", "written"),
    [
        ("sh", ["sh", "-ec"], 'FROM "listings"', "predictions.csv"),
        ("python", [sys.executable, "-c"], "diverged", "predictions.parquet"),
    ],
)
def test_the_examples_run(environment, houses_csv, tmp_path, language, runner, printed, written):
    examples = "".join(re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL))
    # The service is shared, so the models need names of their own.
    examples = examples.replace("house-price", unique())
    examples = re.sub(
        r"(?<= )houses(?=[ :\n])", unique() if language == "sh" else "houses", examples
    )
    shutil.copy(houses_csv, tmp_path)
    output = subprocess.check_output([*runner, examples], env=environment, cwd=tmp_path, text=True)
    assert printed in output
    assert (tmp_path / written).stat().st_size
