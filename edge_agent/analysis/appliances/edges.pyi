import numpy as np
from numpy.typing import NDArray

def edge_sizes(watts: NDArray[np.float32], step_s: int) -> NDArray[np.float32]: ...
