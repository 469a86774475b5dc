"""This is the engine, compiled with AVX2 and FMA."""

include "engine.pxi"
