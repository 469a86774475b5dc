"""This is the engine, compiled for any processor of its platform."""

include "engine.pxi"
