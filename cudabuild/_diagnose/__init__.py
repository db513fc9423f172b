"""Why a build failed, and whether its result will load."""
