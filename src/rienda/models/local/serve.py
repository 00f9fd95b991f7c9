"""The child process that holds llama.cpp, so that its crashes, signals and logs stay its own.

It reads its settings as one line of JSON, answers with its address, and ends when its input closes.
It is run as a file and imports nothing of rienda.
"""

import json
import os
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    import xllamacpp

    settings = json.loads(sys.stdin.readline())
    gpu = any("GPU" in device["type"].name for device in xllamacpp.get_device_info())
    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.n_ctx = settings["size"]
    params.slot_save_path = settings["states"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.n_threads_http = 2
    # The key guards every route but a few, and the secret path hides those.
    params.api_keys = [settings["secret"]]
    params.api_prefix = f"/{settings['secret']}"
    params.ui = params.warmup = params.use_jinja = False
    params.chat_template = "chatml"  # Never used, but the file's own might not parse.
    params.special = True
    params.verbosity = 1
    params.cache_ram_mib = 0
    params.fit_params = gpu
    if not gpu:
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    server = xllamacpp.Server(params)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server may have set its own handler.
    print(json.dumps({"address": server.listening_address, "gpu": gpu}), flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
