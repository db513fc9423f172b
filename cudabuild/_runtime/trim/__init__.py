"""Between the preprocessor and the compiler, drop those of torch's declarations that go unused."""
