"""The overload benchmark: ten clients per model slot, through this gateway and LiteLLM."""
