"""Write a model in another format, and check the result against the model that it came from."""
