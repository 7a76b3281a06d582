"""`cmkit plugins` and `cmkit new-plugin`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cmkit.cli.common import FILE, print_table, printable
from cmkit.errors import CmkitError, suggestion

if TYPE_CHECKING:
    from cmkit.registry import Registry


@click.command()
@click.argument("name", required=False)
@click.option("--plugin", "files", type=FILE, multiple=True, help="A plugin in one .py file.")
@click.option("--markdown", is_flag=True, help="Print every plugin's options as Markdown.")
def plugins(name: str | None, files: tuple[Path, ...], markdown: bool) -> None:
    """List the installed plugins, or show the options of one.

    A plugin that cannot be loaded is listed as broken, with the cause.
    """
    from cmkit.registry import Registry, reference

    registry = Registry.installed()
    for path in files:
        registry.add_file(path)
    if markdown:
        click.echo(reference.markdown(registry))
    elif name:
        _show(registry, name)
    else:
        _list(registry)


def _list(registry: "Registry") -> None:
    from cmkit.registry import KINDS
    from cmkit.registry.reference import summary

    rows: list[tuple[str, str, str]] = []
    for kind in KINDS:
        for name in registry.names(kind):
            try:
                rows.append(
                    (kind, name, summary(registry.load(kind, name)).split(". ")[0].rstrip("."))
                )
            except CmkitError as error:
                rows.append(("broken", name, str(error)))
    rows += [("broken", name, why) for name, why in registry.broken.items()]
    print_table(["kind", "name", "what"], sorted(rows, key=lambda row: row[0] == "broken"))


def _show(registry: "Registry", name: str) -> None:
    from cmkit.registry import KINDS
    from cmkit.registry.reference import options, summary

    kinds = [kind for kind in KINDS if name in registry.names(kind)]
    if not kinds and name in registry.broken:
        raise CmkitError(f"the plugin {name!r} is broken: {registry.broken[name]}")
    if not kinds:
        known = [known for kind in KINDS for known in registry.names(kind)]
        raise CmkitError(f"no plugin is named {name!r}{suggestion(name, known)}")
    for kind in kinds:
        plugin = registry.load(kind, name)
        click.secho(f"{name} ({kind})", bold=True)
        click.echo(_wrapped(summary(plugin), 2) + "\n")
        for option in options(plugin.config_class()):
            default = (
                option.default
                if option.default in ("", "required")
                else f"default {option.default}"
            )
            facts = "; ".join(filter(None, (option.type, default)))
            click.echo(f"  {click.style(option.name, bold=True)} ({facts})")
            click.echo(_wrapped(option.help, 6))
        click.echo()


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(printable(text), 90), " " * indent)


@click.command()
@click.argument("name")
def new_plugin(name: str) -> None:
    """Make the folder NAME, with a source plugin to start from.

    It is a package that installs and runs as it is, with a config, a README and tests.
    """
    from cmkit.scaffold import write_plugin

    write_plugin(name, Path())
    click.echo(
        f"Made ./{name}. Next:\n\n"
        f"  cd {name}\n"
        "  pip install -e '.[test]'\n"
        "  pytest\n"
        "  cmkit check cmkit.toml"
    )
