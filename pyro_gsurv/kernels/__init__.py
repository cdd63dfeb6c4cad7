"""Compiled code. It is private: each part calls the kernels that it needs."""
