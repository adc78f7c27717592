from .adapt import Adapter as Adapter
from .adapt import Backbone as Backbone
from .adapt import Episode as Episode
from .adapt import Info as Info
from .adapt import PlainBackbone as PlainBackbone
from .adapt import Settings as Settings
from .adapt import State as State
from .adapt import Verdict as Verdict
from .adapt import guards as guards
from .adapt import losses as losses
from .errors import SparcError as SparcError
from .models.loading import load_model as load_model
from .models.model import Model as Model
from .options import Training as Training
from .reports.plots import mirror_plot as mirror_plot
from .spectra.read import read as read
from .workflows.episodes import episodes as episodes
from .workflows.evaluate import evaluate as evaluate
from .workflows.inspect import inspect as inspect
from .workflows.orders import orders as orders
from .workflows.predict import predict as predict
from .workflows.predict import predict_to_file as predict_to_file
from .workflows.prepare import prepare as prepare
from .workflows.rank import rank as rank
from .workflows.specialize import specialize as specialize
from .workflows.train import train_model as train_model

__version__: str
