from ._covering import Coverage as Coverage
from ._covering import rescaling as rescaling
from ._sections import Section as Section
from ._sections import read_sections as read_sections
