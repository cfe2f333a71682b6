# What type checkers and editors see of the lazy names in __init__.py.

from gbndsl.api.answers import Answer as Answer
from gbndsl.api.answers import Answers as Answers
from gbndsl.api.answers import Posterior as Posterior
from gbndsl.api.apply import apply as apply
from gbndsl.api.convert import convert as convert
from gbndsl.api.diff import Comparison as Comparison
from gbndsl.api.diff import diff as diff
from gbndsl.api.draw import Drawing as Drawing
from gbndsl.api.draw import draw as draw
from gbndsl.api.editing import Edit as Edit
from gbndsl.api.ensemble_model import Ensemble as Ensemble
from gbndsl.api.fit import Fitted as Fitted
from gbndsl.api.fit import fit as fit
from gbndsl.api.fmt import fmt as fmt
from gbndsl.api.learn import learn as learn
from gbndsl.api.learned import Learned as Learned
from gbndsl.api.networks import DiscreteNetwork as DiscreteNetwork
from gbndsl.api.networks import GaussianNetwork as GaussianNetwork
from gbndsl.api.networks import MixedNetwork as MixedNetwork
from gbndsl.api.networks import Network as Network
from gbndsl.api.networks import kl as kl
from gbndsl.api.predict import Prediction as Prediction
from gbndsl.api.predict import predict as predict
from gbndsl.api.prune import prune as prune
from gbndsl.api.report import Report as Report
from gbndsl.api.report import write_report as write_report
from gbndsl.api.run import check as check
from gbndsl.api.run import run as run
from gbndsl.api.sample import sample as sample
from gbndsl.api.spec import Spec as Spec
from gbndsl.api.spec import load as load
from gbndsl.api.spec import loads as loads
from gbndsl.diagnostics import Diagnostic as Diagnostic
from gbndsl.diagnostics import GbnError as GbnError
from gbndsl.limits import memory_limit as memory_limit

__version__: str
