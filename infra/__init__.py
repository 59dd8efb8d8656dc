"""The checkout's CDK app, which deploys one stack per stage. The wheel does not contain it."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
