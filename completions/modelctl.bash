# bash completion for modelctl. scripts/completions.py writes this file.

# These set the caller's `flags`, `value` and `argument`.
_modelctl_describe() {
    case $1 in
    chat) argument='%servers %remotes %models %files' flags="--effort --system --max-tokens --name --port --profile --gpus --env --unset --no-api-key --emulate --no-emulate --executable --vllm --plain --no-plain --image --engine --mount --engine-arg --load-timeout --hang-timeout --on-demand --no-on-demand --idle-stop --fit --new-api-key --runtime --force --yes --help $_modelctl_vllm_flags" ;;
    launch) argument='claude codex opencode aider open-webui openai anthropic %servers %remotes' flags="--print --router --help" ;;
    start) argument='%servers %models %files' flags="--name --port --profile --gpus --env --unset --no-api-key --emulate --no-emulate --executable --vllm --plain --no-plain --image --engine --mount --engine-arg --load-timeout --hang-timeout --on-demand --no-on-demand --idle-stop --fit --new-api-key --runtime --replace --timeout --no-wait --force --yes --dry-run --json --help $_modelctl_vllm_flags" ;;
    add) argument='%servers %models %files' flags="--name --port --profile --gpus --env --unset --no-api-key --emulate --no-emulate --executable --vllm --plain --no-plain --image --engine --mount --engine-arg --load-timeout --hang-timeout --on-demand --no-on-demand --idle-stop --fit --new-api-key --runtime --remote --ca-file --force --yes --dry-run --json --help $_modelctl_vllm_flags" ;;
    import) argument='%files %nothing' flags="--name --launch --dry-run --json --help" ;;
    stop) argument='%servers' flags="--all --wait --timeout --force --dry-run --json --help" ;;
    restart) argument='%servers' flags="--all --model --port --profile --gpus --env --unset --no-api-key --emulate --no-emulate --executable --vllm --plain --no-plain --image --engine --mount --engine-arg --load-timeout --hang-timeout --on-demand --no-on-demand --idle-stop --fit --new-api-key --wait --timeout --force --yes --dry-run --json --help $_modelctl_vllm_flags" ;;
    rollback) argument='%servers' flags="--wait --timeout --force --yes --dry-run --json --help" ;;
    status) argument='%servers %remotes' flags="--watch -w --json --help" ;;
    logs) argument='%servers' flags="--follow -f --lines -n --previous --help" ;;
    remove) argument='%servers %remotes' flags="--json --help" ;;
    enable) argument='%servers' flags="--json --help" ;;
    disable) argument='%servers' flags="--json --help" ;;
    run) argument='%servers' flags="--force --help" ;;
    alias) argument='add list remove %servers %remotes' flags="--set --default --json --help" ;;
    router) argument='start restart stop status logs enable disable run alerts dashboard' flags="--port --host --api-key --new-api-key --no-api-key --allow-origin --tls-cert --tls-key --max-wait --max-held --max-held-mib --max-body-mib --unset --timeout --force --follow -f --lines -n --json --help" ;;
    usage) argument='' flags="--by --since --csv --json --help" ;;
    keys) argument='add list set revoke reset %servers' flags="--servers --max-concurrent --tokens-per-day --expires --json --help" ;;
    pull) argument='%servers %models %files' flags="--force --dry-run --json --help $_modelctl_vllm_flags" ;;
    models) argument='' flags="--gpu --gpu-memory --delete --yes -y --json --help" ;;
    plan-memory) argument='%servers %models %files' flags="--gpu --gpu-memory --gpus --vllm-version --compile-cache --emulate --users --prompt-tokens --output-tokens --json --help $_modelctl_vllm_flags" ;;
    cache) argument='%servers' flags="--json --help" ;;
    clear-cache) argument='%servers' flags="--prefix-only --compiled --wait --timeout --force --dry-run --json --help" ;;
    profiles) argument='action corpus open %profiles %servers' flags="--effort --budget --max-tokens --json --help" ;;
    exec) argument='%servers' flags="--tolerate --report --router --help" ;;
    explain) argument='%files' flags="--server --max-model-len --request --all --since --all-settings --json --help" ;;
    lengths) argument='%servers' flags="--since --all-settings --json --help" ;;
    tune) argument='%servers %files' flags="--budgets --tolerance --scorer --max-tokens --samples --concurrency --timeout --output --save --force --fresh --json --help" ;;
    check) argument='%servers' flags="--load --timeout --json --help" ;;
    bench) argument='%servers' flags="--users --prompt-tokens --output-tokens --max-first-token --min-speed --rounds --compare --saved --kernel --force --json --help" ;;
    install) argument='%nothing' flags="--index --emulate --list --remove --force --json --help" ;;
    doctor) argument='' flags="--executable --json --help" ;;
    completion) argument='bash zsh fish' flags="--install --help" ;;
    esac
}

_modelctl_value_of() {
    case "$1 $2" in
    'chat --effort' | 'profiles --effort')
        value='none minimal low medium high xhigh max' ;;
    'chat --system' | 'chat --max-tokens' | 'chat --name' | \
        'chat --port' | 'chat --gpus' | 'chat --env' | \
        'chat --unset' | 'chat --vllm' | 'chat --image' | \
        'chat --engine' | 'chat --mount' | 'chat --engine-arg' | \
        'chat --load-timeout' | 'chat --hang-timeout' | 'chat --idle-stop' | \
        'start --name' | 'start --port' | 'start --gpus' | \
        'start --env' | 'start --unset' | 'start --vllm' | \
        'start --image' | 'start --engine' | 'start --mount' | \
        'start --engine-arg' | 'start --load-timeout' | 'start --hang-timeout' | \
        'start --idle-stop' | 'start --timeout' | 'add --port' | \
        'add --gpus' | 'add --env' | 'add --unset' | \
        'add --vllm' | 'add --image' | 'add --engine' | \
        'add --mount' | 'add --engine-arg' | 'add --load-timeout' | \
        'add --hang-timeout' | 'add --idle-stop' | 'add --remote' | \
        'import --launch' | 'stop --timeout' | 'restart --port' | \
        'restart --gpus' | 'restart --env' | 'restart --unset' | \
        'restart --vllm' | 'restart --image' | 'restart --engine' | \
        'restart --mount' | 'restart --engine-arg' | 'restart --load-timeout' | \
        'restart --hang-timeout' | 'restart --idle-stop' | 'restart --timeout' | \
        'rollback --timeout' | 'logs --lines' | 'logs -n' | \
        'alias --set' | 'alias --default' | 'router --port' | \
        'router --host' | 'router --api-key' | 'router --allow-origin' | \
        'router --max-wait' | 'router --max-held' | 'router --max-held-mib' | \
        'router --max-body-mib' | 'router --timeout' | 'router --lines' | \
        'router -n' | 'usage --since' | 'keys --servers' | \
        'keys --max-concurrent' | 'keys --tokens-per-day' | 'keys --expires' | \
        'models --gpu-memory' | 'plan-memory --gpu-memory' | 'plan-memory --gpus' | \
        'plan-memory --vllm-version' | 'plan-memory --users' | 'plan-memory --prompt-tokens' | \
        'plan-memory --output-tokens' | 'clear-cache --timeout' | 'profiles --budget' | \
        'profiles --max-tokens' | 'exec --tolerate' | 'explain --max-model-len' | \
        'explain --since' | 'lengths --since' | 'tune --budgets' | \
        'tune --tolerance' | 'tune --scorer' | 'tune --max-tokens' | \
        'tune --samples' | 'tune --concurrency' | 'tune --timeout' | \
        'check --timeout' | 'bench --users' | 'bench --prompt-tokens' | \
        'bench --output-tokens' | 'bench --max-first-token' | 'bench --min-speed' | \
        'bench --rounds' | 'install --index')
        value='%nothing' ;;
    'chat --profile' | 'start --profile' | 'add --profile' | \
        'restart --profile' | 'tune --save')
        value='action corpus open %profiles' ;;
    'chat --executable' | 'start --executable' | 'add --executable' | \
        'add --ca-file' | 'restart --executable' | 'router --tls-cert' | \
        'router --tls-key' | 'exec --report' | 'explain --request' | \
        'tune --output' | 'doctor --executable')
        value='%files' ;;
    'chat --runtime' | 'start --runtime' | 'add --runtime')
        value='vllm sglang' ;;
    'start --replace' | 'add --name' | 'import --name' | \
        'explain --server' | 'bench --compare')
        value='%servers' ;;
    'restart --model' | 'models --delete')
        value='%models %files' ;;
    'router --unset')
        value='api-key allow-origin tls' ;;
    'usage --by')
        value='key server day' ;;
    'models --gpu' | 'plan-memory --gpu')
        value='rtx3060 rtx3090 rtx4080 rtx4090 rtx5080 rtx5090 a5000 a6000 rtx6000-ada rtx-pro-6000 t4 a10g a40 l4 l40s a100-40gb a100 h100 h100-pcie h20 h100-nvl h200 b200 dgx-spark' ;;
    'plan-memory --compile-cache')
        value='cold warm' ;;
    'add '* | 'chat '* | 'plan-memory '* | 'pull '* | 'restart '* | 'start '*) _modelctl_vllm_value_of "$2" ;;
    esac
}

_modelctl_vllm_value_of() {
    case $1 in
    --additional-config | --all2all-timeout-seconds | --allowed-headers | \
        --allowed-media-domains | --allowed-methods | --allowed-origins | \
        --api-key | --api-server-count | -asc | \
        --async-scheduling-depth | --attention-backend | --attention-config | \
        -ac | --aux-output-config | --block-size | \
        --cache-aware-admission-threshold | --cache-aware-admission-window | --code-revision | \
        --cohere-format | --collect-detailed-traces | --compilation-config | \
        -cc | --config-format | --cp-kv-cache-interleave-size | \
        --cpu-distributed-timeout-seconds | --cpu-offload-gb | --cpu-offload-params | \
        --cudagraph-capture-sizes | --custom-histogram-buckets | --data-parallel-address | \
        -dpa | --data-parallel-backend | -dpb | \
        --data-parallel-coordinator-startup-timeout-seconds | --data-parallel-rank | -dpn | \
        --data-parallel-rpc-port | -dpp | --data-parallel-size | \
        -dp | --data-parallel-size-local | -dpl | \
        --data-parallel-start-rank | -dpr | --data-parallel-supervisor-port | \
        --dbo-decode-token-threshold | --dbo-prefill-token-threshold | --dbo-schedule | \
        --dcp-comm-backend | --dcp-kv-cache-interleave-size | --decode-context-parallel-size | \
        -dcp | --default-chat-template-kwargs | --default-mm-loras | \
        --device-ids | --diffusion-config | -dc | \
        --disable-access-log-for-endpoints | --distributed-executor-backend | --distributed-timeout-seconds | \
        --dp-supervisor-probe-failure-threshold | --dp-supervisor-probe-interval-s | --dp-supervisor-probe-timeout-s | \
        --dp-sync-interval | --ec-events-config | --ec-manager-config | \
        --ec-transfer-config | --elastic-ep-max-dp-size | --encoder-cache-size | \
        --endpoint-plugin-stop-timeout | --engram-config | --eplb-config | \
        --fault-tolerance-config | --fingerprint-value | --gdn-prefill-backend | \
        --generation-config | --gpu-memory-utilization | --device-memory-utilization | \
        --grpc-port | --h11-max-header-count | --h11-max-incomplete-event-size | \
        --headless-client-handshake-address | --hf-overrides | --host | \
        --ignore-patterns | --ir-op-priority | --kda-decode-backend | \
        --kda-prefill-backend | --kernel-config | --kv-cache-dtype-skip-layers | \
        --kv-cache-memory-bytes | --kv-cache-metrics-sample | --kv-events-config | \
        --kv-offloading-size | --kv-transfer-config | --limit-mm-per-prompt | \
        --linear-backend | --load-format | --log-level | \
        --logging-config | --logits-processors | --long-prefill-token-threshold | \
        --lora-modules | --lora-target-modules | --mamba-backend | \
        --mamba-block-size | --mamba-cache-philox-rounds | --mamba-prefill-backend | \
        --mamba-ssu-algorithm | --masked-token-ids | --master-addr | \
        --master-port | --max-async-kv-loads-per-step | --max-cpu-loras | \
        --max-cudagraph-capture-size | --max-expert-lora-rank | --max-log-len | \
        --max-logprobs | --max-lora-cls-labels | --max-lora-rank | \
        --max-loras | --max-model-len | --max-num-active-seqs | \
        --max-num-batched-tokens | --max-num-inflight-kv-loads | --max-num-queued-reqs | \
        --max-num-queued-tokens | --max-num-scheduled-tokens | --max-num-seqs | \
        --max-parallel-loading-workers | --max-tokenize-tokens | --media-io-kwargs | \
        --middleware | --mm-encoder-attn-backend | --mm-encoder-attn-dtype | \
        --mm-encoder-fp8-scale-save-margin | --mm-ipc-gpu-memory-gb | --mm-processor-cache-gb | \
        --mm-processor-device | --mm-processor-kwargs | --mm-shm-cache-buffer-name | \
        --mm-shm-cache-max-object-size-mb | --mm-tensor-refs-config | --model-class-overrides | \
        --model-impl | --model-loader-extra-config | --model-share-config | \
        --moe-backend | --nnodes | -n | \
        --node-rank | -r | --num-gpu-blocks-override | \
        --numa-bind-cpus | --numa-bind-nodes | --offload-group-size | \
        --offload-num-in-group | --offload-params | --offload-prefetch-step | \
        --optimization-level | --otlp-traces-endpoint | --override-generation-config | \
        --pipeline-parallel-size | -pp | --pooler-config | \
        --port | --pp-microbatch-min-tokens | --prefill-context-parallel-size | \
        -pcp | --prefill-hold-max-wait | --prefill-hold-ttft-weight | \
        --prefill-schedule-interval | --prefix-cache-retention-interval | --prefix-match-unit | \
        --profiler-config | --pt-load-map-location | --quantization | \
        -q | --quantization-config | --reasoning-config | \
        --reasoning-effort-map | --renderer-num-workers | --replayssm-buffer-len | \
        --response-role | --revision | --safetensors-load-strategy | \
        --safetensors-prefetch-block-size | --safetensors-prefetch-num-threads | --scheduler-cls | \
        --seed | --served-model-name | --show-hidden-metrics-for-version | \
        --shutdown-timeout | --sleep-mode-backend | --sleep-preserve-parameter-names | \
        --sparse-indexer-topk-backend | --spec-method | --spec-tokens | \
        --speculative-config | -sc | --sse-keep-alive-interval | \
        --ssl-cert-reqs | --ssl-ciphers | --stream-interval | \
        --structured-outputs-config | --tensor-parallel-size | -tp | \
        --tokenizer-mode | --tokenizer-revision | --tool-server | \
        --tool-strict-level | --ubatch-size | --video-pruning-rate | \
        --watchdog-config | --watermark | --watermark-config | \
        --weight-transfer-config | --worker-cls | --worker-extension-cls)
        value='%nothing' ;;
    --all2all-backend)
        value='allgather_reducescatter alltoall_batched auto deepep_high_throughput deepep_low_latency deepep_v2 flashinfer_all2allv flashinfer_nvlink_one_sided flashinfer_nvlink_two_sided mooncake_ep moonep mori mori_high_throughput mori_low_latency naive nixl_ep pplx' ;;
    --allowed-local-media-path | --chat-template | --config | \
        --download-dir | --hf-config-path | --io-processor-plugin | \
        --mm-encoder-fp8-scale-path | --mm-encoder-fp8-scale-save-path | --reasoning-parser-plugin | \
        --root-path | --ssl-ca-certs | --ssl-certfile | \
        --ssl-keyfile | --tool-parser-plugin | --uds)
        value='%files' ;;
    --anthropic-disabled-thinking-effort)
        value='auto high low max medium none xhigh' ;;
    --chat-template-content-format)
        value='auto openai string' ;;
    --convert)
        value='auto classify embed none' ;;
    --dtype)
        value='auto bfloat16 float float16 float32 half' ;;
    --expert-placement-strategy)
        value='linear round_robin' ;;
    --fingerprint-mode)
        value='custom full hash none' ;;
    --jit-monitor-mode)
        value='error warn' ;;
    --kv-cache-dtype)
        value='auto bfloat16 float16 fp8 fp8_e4m3 fp8_e5m2' ;;
    --kv-offloading-backend)
        value='lmcache native' ;;
    --logprobs-mode)
        value='processed_logits processed_logprobs raw_logits raw_logprobs' ;;
    --lora-dtype)
        value='auto bfloat16 float16' ;;
    --lora-split-k-reduction)
        value='atomic kernel' ;;
    --mamba-cache-dtype)
        value='auto bfloat16 float16 float32' ;;
    --mamba-ssm-cache-dtype)
        value='auto bfloat16 float16 float32 fp8 int8' ;;
    --mm-encoder-tp-mode)
        value='data weights' ;;
    --mm-hasher-algorithm)
        value='blake3 sha256 sha512' ;;
    --mm-processor-cache-type)
        value='lru shm' ;;
    --mm-tensor-ipc)
        value='direct_rpc torch_shm' ;;
    --model | --spec-model | --tokenizer)
        value='%models %files' ;;
    --offload-backend)
        value='auto prefetch uva' ;;
    --per-request-spec-decode-metrics)
        value='detailed none summary' ;;
    --performance-mode)
        value='balanced interactivity throughput' ;;
    --prefix-caching-hash-algo)
        value='sha256 sha256_cbor xxhash xxhash_cbor' ;;
    --reasoning-parser)
        value='beam cohere_command3 cohere_command4 deepseek_r1 deepseek_v3 deepseek_v4 deepseek_v41 ergo ernie45 gemma4 glm45 glm47 granite granite_thinking_parser hf holo2 hunyuan_a13b hy_v3 hy_v4 inkling k2_horizon kimi_k2 kimi_k3 ling3 mimo minicpmv minimax_m2 minimax_m2_append_think minimax_m3 mistral muse muse_glimmer musespark nemotron_v3 olmo3 openai_gptoss plamo3 poolside_v1 qwen3 qwen4 ripple seed_oss step3 step3p5 step5 zaya' ;;
    --runner)
        value='auto draft generate pooling' ;;
    --scheduling-policy)
        value='fcfs priority' ;;
    --tool-call-parser)
        value='apertus beam cohere_command3 cohere_command4 deepseek_v3 deepseek_v31 deepseek_v32 deepseek_v4 deepseek_v41 dots ergo ernie45 functiongemma gemma4 gigachat3 glm45 glm47 granite granite-20b-fc granite4 granite_toolcall_parser hermes hf hunyuan_a13b hy_v3 hy_v4 inkling internlm k2_horizon kimi_k2 kimi_k3 lfm2 ling3 llama3_json llama4_json llama4_pythonic longcat mimo minicpm5 minimax_m2 minimax_m3 mistral muse muse_glimmer musespark olmo3 openai phi4_mini_json plamo3 poolside_v1 pythonic qwen3_coder qwen3_json qwen3_xml qwen4 ripple seed_oss step3 step3p5 step5 xlam zaya zaya_xml' ;;
    --uvicorn-log-level)
        value='critical debug error info trace warning' ;;
    --video-pruning-method)
        value='evs vidcom2' ;;
    esac
}

_modelctl_vllm_flags='--additional-config --aggregate-engine-logging --all2all-backend
    --all2all-timeout-seconds --allow-credentials --no-allow-credentials
    --allow-deprecated-quantization --no-allow-deprecated-quantization
    --allowed-headers --allowed-local-media-path --allowed-media-domains
    --allowed-methods --allowed-origins --anthropic-disabled-thinking-effort
    --api-key --api-server-count --async-scheduling --no-async-scheduling
    --async-scheduling-depth --attention-backend --attention-config
    --aux-output-config --block-size --cache-aware-admission-threshold
    --cache-aware-admission-window --chat-template
    --chat-template-content-format --checkpoint-prepare-on-startup
    --no-checkpoint-prepare-on-startup --code-revision --cohere-format
    --cohere-is-reasoning-model --no-cohere-is-reasoning-model
    --collect-detailed-traces --compilation-config --config --config-format
    --convert --cp-kv-cache-interleave-size --cpu-distributed-timeout-seconds
    --cpu-offload-gb --cpu-offload-params --cudagraph-capture-sizes
    --cudagraph-metrics --no-cudagraph-metrics --custom-histogram-buckets
    --data-parallel-address --data-parallel-backend
    --data-parallel-coordinator-startup-timeout-seconds
    --data-parallel-external-lb --no-data-parallel-external-lb
    --data-parallel-hybrid-lb --no-data-parallel-hybrid-lb
    --data-parallel-multi-port-external-lb --data-parallel-rank
    --data-parallel-rpc-port --data-parallel-size --data-parallel-size-local
    --data-parallel-start-rank --data-parallel-supervisor-port
    --dbo-decode-token-threshold --dbo-prefill-token-threshold --dbo-schedule
    --dcp-comm-backend --dcp-kv-cache-interleave-size --dcp-q-replicate
    --no-dcp-q-replicate --decode-context-parallel-size
    --default-chat-template-kwargs --default-mm-loras --device-ids
    --diffusion-config --disable-access-log-for-endpoints
    --disable-chunked-mm-input --no-disable-chunked-mm-input
    --enable-chunked-mm-input --disable-custom-all-reduce
    --no-disable-custom-all-reduce --enable-custom-all-reduce
    --disable-fastapi-docs --no-disable-fastapi-docs --enable-fastapi-docs
    --disable-hybrid-kv-cache-manager --no-disable-hybrid-kv-cache-manager
    --enable-hybrid-kv-cache-manager --disable-log-stats
    --disable-nccl-for-dp-synchronization
    --no-disable-nccl-for-dp-synchronization
    --enable-nccl-for-dp-synchronization --disable-sliding-window
    --no-disable-sliding-window --enable-sliding-window
    --disable-uvicorn-access-log --no-disable-uvicorn-access-log
    --enable-uvicorn-access-log --distributed-executor-backend
    --distributed-timeout-seconds --download-dir
    --dp-supervisor-probe-failure-threshold --dp-supervisor-probe-interval-s
    --dp-supervisor-probe-timeout-s --dp-sync-interval --dtype
    --ec-events-config --ec-manager-config --ec-transfer-config
    --elastic-ep-max-dp-size --enable-auto-tool-choice
    --no-enable-auto-tool-choice --disable-auto-tool-choice
    --enable-batch-sharded-sampling --no-enable-batch-sharded-sampling
    --disable-batch-sharded-sampling --enable-chunked-prefill
    --no-enable-chunked-prefill --disable-chunked-prefill
    --enable-cumem-allocator --no-enable-cumem-allocator
    --disable-cumem-allocator --enable-dbo --no-enable-dbo --disable-dbo
    --enable-elastic-ep --no-enable-elastic-ep --disable-elastic-ep
    --enable-ep-weight-filter --no-enable-ep-weight-filter
    --disable-ep-weight-filter --enable-eplb --no-enable-eplb --disable-eplb
    --enable-expert-parallel --no-enable-expert-parallel
    --disable-expert-parallel --enable-extensible-kv-cache
    --no-enable-extensible-kv-cache --disable-extensible-kv-cache
    --enable-fault-tolerance --no-enable-fault-tolerance
    --disable-fault-tolerance --enable-flash-late-interaction
    --no-enable-flash-late-interaction --disable-flash-late-interaction
    --enable-flashinfer-autotune --no-enable-flashinfer-autotune
    --disable-flashinfer-autotune --enable-force-include-usage
    --no-enable-force-include-usage --disable-force-include-usage --enable-hc-sp
    --no-enable-hc-sp --disable-hc-sp --enable-layerwise-nvtx-tracing
    --no-enable-layerwise-nvtx-tracing --disable-layerwise-nvtx-tracing
    --enable-log-deltas --no-enable-log-deltas --disable-log-deltas
    --enable-log-outputs --no-enable-log-outputs --disable-log-outputs
    --enable-log-requests --no-enable-log-requests --disable-log-requests
    --enable-logging-iteration-details --no-enable-logging-iteration-details
    --disable-logging-iteration-details --enable-lora --no-enable-lora
    --disable-lora --enable-lora-embedding-modules
    --no-enable-lora-embedding-modules --disable-lora-embedding-modules
    --enable-mamba-cache-stochastic-rounding
    --no-enable-mamba-cache-stochastic-rounding
    --disable-mamba-cache-stochastic-rounding
    --enable-mamba-shared-prefix-checkpoint
    --no-enable-mamba-shared-prefix-checkpoint
    --disable-mamba-shared-prefix-checkpoint --enable-mfu-metrics
    --no-enable-mfu-metrics --disable-mfu-metrics --enable-mixed-moe-lora-format
    --no-enable-mixed-moe-lora-format --disable-mixed-moe-lora-format
    --enable-mm-embeds --no-enable-mm-embeds --disable-mm-embeds
    --enable-moe-shared-loras --no-enable-moe-shared-loras
    --disable-moe-shared-loras --enable-nccl-comm-suspend
    --no-enable-nccl-comm-suspend --disable-nccl-comm-suspend
    --enable-offline-docs --no-enable-offline-docs --disable-offline-docs
    --enable-per-request-metrics --no-enable-per-request-metrics
    --disable-per-request-metrics --enable-prefill-hold --no-enable-prefill-hold
    --disable-prefill-hold --enable-prefix-caching --no-enable-prefix-caching
    --disable-prefix-caching --enable-prompt-embeds --no-enable-prompt-embeds
    --disable-prompt-embeds --enable-prompt-token-ids
    --no-enable-prompt-token-ids --disable-prompt-token-ids
    --enable-prompt-tokens-details --no-enable-prompt-tokens-details
    --disable-prompt-tokens-details --enable-request-id-headers
    --no-enable-request-id-headers --disable-request-id-headers
    --enable-return-routed-experts --no-enable-return-routed-experts
    --disable-return-routed-experts --enable-scale-out --no-enable-scale-out
    --disable-scale-out --enable-server-load-tracking
    --no-enable-server-load-tracking --disable-server-load-tracking
    --enable-shm-tensor-arena --no-enable-shm-tensor-arena
    --disable-shm-tensor-arena --enable-sleep-mode --no-enable-sleep-mode
    --disable-sleep-mode --enable-ssl-refresh --no-enable-ssl-refresh
    --disable-ssl-refresh --enable-tokenizer-info-endpoint
    --no-enable-tokenizer-info-endpoint --disable-tokenizer-info-endpoint
    --enable-tower-connector-lora --no-enable-tower-connector-lora
    --disable-tower-connector-lora --enable-trace-replay
    --no-enable-trace-replay --disable-trace-replay --encoder-cache-size
    --endpoint-plugin-stop-timeout --enforce-eager --no-enforce-eager
    --engram-config --eplb-config --exclude-tools-when-tool-choice-none
    --no-exclude-tools-when-tool-choice-none --expert-placement-strategy
    --fail-on-environ-validation --no-fail-on-environ-validation
    --fault-tolerance-config --fingerprint-mode --fingerprint-value
    --fully-sharded-loras --no-fully-sharded-loras --gdn-prefill-backend
    --generation-config --gpu-memory-utilization --device-memory-utilization
    --grpc --grpc-port --h11-max-header-count --h11-max-incomplete-event-size
    --headless --headless-client-handshake-address --hf-config-path
    --hf-overrides --hf-token --host --ignore-patterns --interleave-mm-strings
    --no-interleave-mm-strings --io-processor-plugin --ir-op-priority
    --jit-monitor-mode --jit-monitor-verbose --no-jit-monitor-verbose
    --kda-decode-backend --kda-prefill-backend --kernel-config --kv-cache-dtype
    --kv-cache-dtype-skip-layers --kv-cache-memory-bytes --kv-cache-metrics
    --no-kv-cache-metrics --kv-cache-metrics-sample --kv-events-config
    --kv-offloading-backend --kv-offloading-size --kv-sharing-fast-prefill
    --no-kv-sharing-fast-prefill --kv-transfer-config --language-model-only
    --no-language-model-only --limit-mm-per-prompt --linear-backend
    --load-format --log-error-stack --no-log-error-stack --log-level
    --logging-config --logits-processors --logprobs-mode
    --long-prefill-token-threshold --long-prefill-token-threshold-adaptive
    --no-long-prefill-token-threshold-adaptive --lora-dtype --lora-modules
    --lora-split-k-reduction --lora-target-modules --mamba-backend
    --mamba-block-size --mamba-cache-dtype --mamba-cache-philox-rounds
    --mamba-prefill-backend --mamba-ssm-cache-dtype --mamba-ssu-algorithm
    --masked-token-ids --master-addr --master-port --max-async-kv-loads-per-step
    --max-cpu-loras --max-cudagraph-capture-size --max-expert-lora-rank
    --max-log-len --max-logprobs --max-lora-cls-labels --max-lora-rank
    --max-loras --max-model-len --max-num-active-seqs --max-num-batched-tokens
    --max-num-inflight-kv-loads --max-num-queued-reqs --max-num-queued-tokens
    --max-num-scheduled-tokens --max-num-seqs --max-parallel-loading-workers
    --max-tokenize-tokens --media-io-kwargs --middleware
    --mm-device-do-normalize --no-mm-device-do-normalize
    --mm-encoder-attn-backend --mm-encoder-attn-dtype
    --mm-encoder-fp8-scale-path --mm-encoder-fp8-scale-save-every-wrap
    --no-mm-encoder-fp8-scale-save-every-wrap --mm-encoder-fp8-scale-save-margin
    --mm-encoder-fp8-scale-save-path --mm-encoder-only --no-mm-encoder-only
    --mm-encoder-tp-mode --mm-hasher-algorithm --mm-ipc-gpu-memory-gb
    --mm-processor-cache-gb --mm-processor-cache-type --mm-processor-device
    --mm-processor-kwargs --mm-shm-cache-buffer-name
    --mm-shm-cache-max-object-size-mb --mm-tensor-ipc --mm-tensor-refs-config
    --model --model-class-overrides --model-impl --model-loader-extra-config
    --model-share-config --moe-backend --monokernel --no-monokernel --nnodes
    --node-rank --num-gpu-blocks-override --numa-bind --no-numa-bind
    --numa-bind-cpus --numa-bind-nodes --offload-backend --offload-group-size
    --offload-num-in-group --offload-params --offload-prefetch-step
    --optimization-level --otlp-traces-endpoint --override-generation-config
    --per-request-spec-decode-metrics --performance-mode
    --pipeline-parallel-size --pooler-config --port --pp-microbatch-min-tokens
    --prefill-context-parallel-size --prefill-hold-max-wait
    --prefill-hold-ttft-weight --prefill-schedule-interval
    --prefix-cache-retention-interval --prefix-caching-hash-algo
    --prefix-match-unit --profiler-config --pt-load-map-location --quantization
    --quantization-config --ray-workers-use-nsight --no-ray-workers-use-nsight
    --reasoning-config --reasoning-effort-map --reasoning-parser
    --reasoning-parser-plugin --release-weight-page-cache
    --no-release-weight-page-cache --renderer-num-workers --replayssm-buffer-len
    --response-role --return-sampling-mask --no-return-sampling-mask
    --return-tokens-as-token-ids --no-return-tokens-as-token-ids --revision
    --root-path --runner --safetensors-load-strategy
    --safetensors-prefetch-block-size --safetensors-prefetch-num-threads
    --scheduler-cls --scheduler-reserve-full-isl --no-scheduler-reserve-full-isl
    --scheduling-policy --seed --served-model-name
    --show-hidden-metrics-for-version --shuffle-safetensors-files
    --no-shuffle-safetensors-files --shutdown-timeout --skip-mm-profiling
    --no-skip-mm-profiling --skip-tokenizer-init --no-skip-tokenizer-init
    --sleep-mode-backend --sleep-mode-offload-cudagraph
    --no-sleep-mode-offload-cudagraph --sleep-preserve-parameter-names
    --sparse-indexer-topk-backend --spec-method --spec-model --spec-tokens
    --specialize-active-lora --no-specialize-active-lora --speculative-config
    --sse-keep-alive-interval --ssl-ca-certs --ssl-cert-reqs --ssl-certfile
    --ssl-ciphers --ssl-keyfile --stream-interval --structured-outputs-config
    --swa-bounded-replay --no-swa-bounded-replay --tensor-parallel-size
    --tokenizer --tokenizer-mode --tokenizer-revision --tokens-only
    --no-tokens-only --tool-call-parser --tool-parser-plugin --tool-server
    --tool-strict-level --trust-remote-code --no-trust-remote-code
    --trust-request-chat-template --no-trust-request-chat-template
    --trust-request-mm-kwargs --no-trust-request-mm-kwargs --ubatch-size --uds
    --use-fp64-gumbel --no-use-fp64-gumbel --use-replayssm --no-use-replayssm
    --use-tqdm-on-load --no-use-tqdm-on-load --uvicorn-log-level
    --video-pruning-method --video-pruning-rate --watchdog-config --watermark
    --watermark-config --weight-transfer-config --worker-cls
    --worker-extension-cls'

# What %servers, %remotes, %profiles or %models stands for: one quoted word a line. Run it in a subshell.
_modelctl_look_up() {
    local file config=~/.config hub
    shopt -s nullglob
    shopt -u failglob
    if [[ $1 == %models ]]; then
        hub=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub
        hub=${HF_HUB_CACHE:-${HUGGINGFACE_HUB_CACHE:-$hub}}
        for file in "${hub/#\~/~}"/models--*; do
            file=${file##*/models--}
            printf '%q\n' "${file/--//}"
        done
    else
        [[ ${XDG_CONFIG_HOME-} == /* ]] && config=$XDG_CONFIG_HOME
        for file in "$config/modelctl/${1#%}"/*.toml; do
            file=${file##*/}
            printf '%q\n' "${file%.toml}"
        done
    fi
}

_modelctl() {
    local verb=${COMP_WORDS[1]} typed=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]}
    local flags='' value='' argument='' prefix='' word i IFS=$' \t\n'

    # bash splits --flag=value into three words, unless = was taken out of COMP_WORDBREAKS.
    if [[ $typed == = ]]; then
        typed=''
    elif [[ $flag == = ]]; then
        flag=${COMP_WORDS[COMP_CWORD - 2]}
    elif [[ $typed == -*=* ]]; then
        flag=${typed%%=*} prefix=${typed%%=*}= typed=${typed#*=}
    fi

    if ((COMP_CWORD == 1)); then
        value='chat launch start add import stop restart rollback status logs remove enable disable run alias router usage keys pull models plan-memory cache clear-cache profiles exec explain lengths tune check bench install doctor completion'
        [[ $typed == -* ]] && value='--help --version'
    else
        _modelctl_describe "$verb"
        _modelctl_value_of "$verb" "${flag//_/-}"
        for ((i = 2; i < COMP_CWORD; i++)); do
            [[ $argument == %files || ${COMP_WORDS[i]} == -* || ${COMP_WORDS[i - 1]} == [-=]* ]] ||
                argument=''
        done
        [[ -z $value && $typed != -* ]] && value=$argument
        [[ -z $value ]] && value=$flags
    fi

    local -a words=()
    for word in $value; do
        case $word in
        %nothing) ;;
        %files) compopt -o default ;; # file names, if nothing else matches
        %*) mapfile -t -O "${#words[@]}" words <<< "$(_modelctl_look_up "$word")" ;;
        *) words+=("$word") ;;
        esac
    done
    COMPREPLY=()
    for word in "${words[@]}"; do
        [[ -n $word && $word == "$typed"* ]] && COMPREPLY+=("$prefix$word")
    done
    return 0
}

complete -F _modelctl modelctl
