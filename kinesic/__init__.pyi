from kinesic.data.dataframe import to_dataframe as to_dataframe
from kinesic.data.store import open_store as open_store
from kinesic.errors import KinesicError as KinesicError
from kinesic.models.encoders.sources import add_encoder as add_encoder
from kinesic.models.heads.registry import add_head as add_head
from kinesic.pipeline.evaluate import evaluate as evaluate
from kinesic.pipeline.explain.runner import explain as explain
from kinesic.pipeline.extract import extract as extract
from kinesic.pipeline.finetune.runner import finetune as finetune
from kinesic.pipeline.inference.export import export as export
from kinesic.pipeline.inference.live import live as live
from kinesic.pipeline.inference.predictor import load as load
from kinesic.pipeline.inference.predictor import predict as predict
from kinesic.pipeline.label.server import label as label
from kinesic.pipeline.run import run as run
from kinesic.pipeline.summary.table import summary as summary
from kinesic.pipeline.sweep.runner import sweep as sweep
from kinesic.pipeline.tools.doctor import doctor as doctor
from kinesic.pipeline.tools.fetch import fetch as fetch
from kinesic.pipeline.tools.fuse import fuse as fuse
from kinesic.pipeline.tools.importing import import_ as import_
from kinesic.pipeline.tools.inspect import inspect as inspect
from kinesic.pipeline.tools.preview import preview as preview
from kinesic.pipeline.tools.search import search as search
from kinesic.pipeline.train import train as train

__version__: str
