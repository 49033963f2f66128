"""`eat gym`: ready-made tasks."""

import typer

app = typer.Typer(help="List and install ready-made tasks.", no_args_is_help=True, rich_markup_mode=None)
