from typer import Typer

from benchmarks.container import container
from benchmarks.publish import publish

app = Typer(no_args_is_help=True, add_completion=False)
app.callback()(lambda: None)
app.command()(container)
app.command()(publish)
app()
