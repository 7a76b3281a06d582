from .actions import Actions as Actions
from .batch import AssetStatus as AssetStatus
from .batch import Batch as Batch
from .database import StoreUnavailableError as StoreUnavailableError
from .mirror import Mirror as Mirror
from .models import ModelRecord as ModelRecord
from .retention import Retention as Retention
from .store import Store as Store
