PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, each of the tests' many processes would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: browser demo gallery gpu-check models test test-all test-lowest

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[test]"
	touch .venv/installed $@

# For the tests of `explore`: the system's Chromium if there is one or root can get it, and else Playwright's own.
browser: .venv/installed-for-tests
	@command -v chromium || { [ "$$(id -u)" = 0 ] && [ -f /etc/debian_version ] && apt-get update -qq && \
		apt-get install -y -qq --no-install-recommends chromium >/dev/null; } || $(BIN)/playwright install chromium

demo: .venv/installed
	mkdir -p build
	$(BIN)/feynkac train black-scholes-put -o build/put.safetensors --time 30
	$(BIN)/feynkac eval build/put.safetensors examples/puts.csv --derivative x

gallery: .venv/installed
	$(BIN)/python benchmarks/gallery.py --docs docs

SHIPPED := src/feynkac/model/shipped
STEPS_black-scholes := 30000
STEPS_american := 70000
STEPS_heston := 220000
STEPS_bates := 220000
STEPS_sabr := 100000
STEPS_asian := 40000
STEPS_asian-fixings := 60000
STEPS_barrier := 60000

models: $(addprefix model-,black-scholes american heston bates sabr asian asian-fixings barrier)

model-%: .venv/installed
	$(BIN)/feynkac train $* -o $(SHIPPED)/$*.safetensors --steps $(STEPS_$*)

# The tests' processes share the GPU, so none may take all its memory. Some tests expect a run to repeat exactly.
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu-check: .venv/installed-for-tests
	$(BIN)/pip install --quiet --editable ".[cuda]"
	$(BIN)/python -c "import jax; print(jax.devices('gpu'))"
	XLA_FLAGS=--xla_gpu_deterministic_ops=true $(BIN)/pytest --numprocesses 2 --dist loadfile
	$(BIN)/python benchmarks/families.py --seconds 30
	$(BIN)/python benchmarks/recipes.py full_size

MARKS := not slow

# Many tests compile the same functions, some in processes of their own.
test: export JAX_COMPILATION_CACHE_DIR = $(CURDIR)/build/jax-cache
test: export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS = 0.1
test: .venv/installed-for-tests browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "$(MARKS)"

test-all:
	$(MAKE) test MARKS=

# The tests, with every direct dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	build/lowest/bin/pip install --quiet uv
	build/lowest/bin/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable ".[test]"
	build/lowest/bin/pytest --numprocesses 2 --dist loadfile $(TESTS)
