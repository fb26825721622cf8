"""All that is known of older file formats. The classes themselves know only the present one."""

from mbrl.core.migrations import control, models, regressors, servoing  # noqa: F401
from mbrl.core.migrations.records import Record, migrate

__all__ = ["Record", "migrate"]
