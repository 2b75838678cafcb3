"""Microsoft's T-SQL parser, ScriptDom, with the grammar of SQL Server 2016. It checks syntax only."""

import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

# JSON in ASCII goes both ways, so the console's encoding does not matter.
PROGRAM = """
$ErrorActionPreference = 'Stop'
Add-Type -Path $env:SCRIPT_DOM
$parser = [Microsoft.SqlServer.TransactSql.ScriptDom.TSql130Parser]::new($true)
while ($null -ne ($line = [Console]::In.ReadLine())) {
    $script = [System.Text.Json.JsonDocument]::Parse($line).RootElement.GetString()
    $errors = $null
    $null = $parser.Parse([System.IO.StringReader]::new($script), [ref]$errors)
    $messages = [string[]]@(foreach ($it in $errors) { "line $($it.Line): $($it.Message)" })
    [Console]::Out.WriteLine([System.Text.Json.JsonSerializer]::Serialize($messages, [string[]]))
}
"""


def syntax_errors(scripts: Iterable[str]) -> dict[str, list[str]]:
    """The parser's messages for each script that it rejects. A call takes a second or two, so pass many."""
    distinct = sorted(set(scripts))
    if not distinct:
        return {}
    cache = Path(os.environ.get("WEIR_TEST_CACHE") or "~/.cache/weir").expanduser()
    shell, library = cache / "powershell/bin/pwsh", cache / "ScriptDom.dll"
    for path in (shell, library):
        if not path.exists():
            raise FileNotFoundError(f"{path} is missing. Run tests/run, which fetches it")
    settings = {
        "SCRIPT_DOM": str(library),
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    }
    done = subprocess.run(
        [shell, "-NoProfile", "-NonInteractive", "-Command", PROGRAM],
        input="".join(f"{json.dumps(script)}\n" for script in distinct),
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    if done.returncode:
        raise RuntimeError(f"the T-SQL parser did not run:\n{done.stdout}{done.stderr}")
    verdicts = zip(distinct, map(json.loads, done.stdout.splitlines()), strict=True)
    return {script: messages for script, messages in verdicts if messages}


def assert_parses(*scripts: str) -> None:
    """A script may have several batches, with GO between them."""
    if rejected := syntax_errors(scripts):
        reports = ("\n".join([script, *messages]) for script, messages in rejected.items())
        raise AssertionError("Microsoft's parser rejects:\n\n" + "\n\n".join(reports))
