from .levels import Progress as Progress
