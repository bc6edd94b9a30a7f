"""`igym demo`: a short comparison that needs no key."""

import click


@click.command("demo")
def command() -> None:
    """Compare five agents on scripted replies, with a kill -9 and a resume.

    It needs no key, and writes an experiment and its report to a new folder under runs/.
    """
    from igym.cli.demo.story import run_demo
    from igym.cli.running import until_signal

    until_signal(run_demo())
