from typer import Typer

from benchmarks.buried import buried
from benchmarks.causes import causes
from benchmarks.cold import cold
from benchmarks.confinement import confinement
from benchmarks.container import container
from benchmarks.extraction import extraction
from benchmarks.minimize import minimize
from benchmarks.noise import noise
from benchmarks.publish import publish
from benchmarks.replay import replay
from benchmarks.reports import reports
from benchmarks.uses import uses

app = Typer(no_args_is_help=True, add_completion=False)
app.callback()(lambda: None)
app.command()(buried)
app.command()(causes)
app.command()(cold)
app.command()(confinement)
app.command()(container)
app.command()(extraction)
app.command()(noise)
app.command()(minimize)
app.command()(publish)
app.command()(replay)
app.command()(reports)
app.command()(uses)
app()
