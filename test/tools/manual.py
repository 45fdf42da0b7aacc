"""Holds the manual to the tables that the library and the tools are built from."""

import re
import unittest

from support import INFO, RUN, SOURCE, flat, main, run


def page(name: str) -> str:
    return flat((SOURCE / name).read_text(encoding="utf-8").replace("\\-", "-"))


class Manual(unittest.TestCase):
    def test_settings(self) -> None:
        pattern = r"(GPMPI_\w+)=\S* meaning (.*?) takes (.*?) default (\S+)"
        settings = re.findall(pattern, flat(run(INFO, "--settings").stdout))
        manual = page("man/gpmpi.7")
        self.assertEqual(re.findall(r"\.TP \.B (GPMPI_\w+)", manual), [s[0] for s in settings])
        for name, meaning, takes, default in settings:
            entry = f".B {name} {meaning} Takes {takes}. Default: {default}."
            self.assertTrue(entry in manual, f"gpmpi.7 should say: {entry}")
            self.assertTrue(f"| `{name}` |" in page("docs/tuning.md"), f"tuning.md lacks {name}")

    def test_reasons(self) -> None:
        listed = re.split(r"\n(?=\S)", run(INFO, "--reasons").stdout)
        self.assertGreater(len(listed), 1)
        for name in (entry.split()[0] for entry in listed):
            self.assertTrue(f"| `{name}` |" in page("docs/tuning.md"), f"tuning.md lacks {name}")

    def test_options(self) -> None:
        for tool, name in (RUN, "gpmpi-run"), (INFO, "gpmpi-info"):
            options = set(re.findall(r"--[a-z-]+", run(tool, "--help").stdout))
            self.assertEqual(set(re.findall(r"--[a-z-]+", page(f"man/{name}.1"))), options)

    def test_api(self) -> None:
        header = re.sub(r"/\*.*?\*/", "", page("include/gpmpi.h"))
        functions = set(re.findall(r"(gpmpi_\w+)\(", header))
        self.assertEqual({path.stem for path in SOURCE.glob("man/gpmpi_*.3")}, functions)
        for function in functions:
            self.assertIn(f"{function}(", page("man/gpmpi.3"))


main()
