"""pycoll under PyTorch, DeepSpeed and Megatron. Each framework is imported only when asked for."""
