# Entries to copy, or to import under read_base: models behind scripts/serve_vllm.sh and serve_lmdeploy.sh.
from medcta.llms import OpenAI

vllm = dict(type=OpenAI, path="Qwen/Qwen3-8B", base_url="http://127.0.0.1:8000/v1", concurrency=64)
lmdeploy = dict(type=OpenAI, path="Qwen/Qwen3-8B", base_url="http://127.0.0.1:23333/v1", concurrency=64)

# The run starts and stops this one's server.
started = dict(
    type=OpenAI,
    path="Qwen/Qwen3-8B",
    serve="vllm serve Qwen/Qwen3-8B --host 127.0.0.1 --port {port}",
    concurrency=64,
)
