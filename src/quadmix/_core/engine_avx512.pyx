"""This is the engine, compiled with AVX-512."""

include "engine.pxi"
