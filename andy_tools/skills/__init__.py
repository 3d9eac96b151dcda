"""Instructions that a model loads when a task calls for them."""

from andy_tools.skills.library import Skills
from andy_tools.skills.skill import Skill

__all__ = ["Skill", "Skills"]
