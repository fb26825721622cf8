from .cost import LearnedCost as LearnedCost
from .inference import learn_cost as learn_cost
