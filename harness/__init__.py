"""The inside of torch-repro. All of it is private: programs use the `torch_repro` package."""
