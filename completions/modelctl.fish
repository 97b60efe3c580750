# fish completion for modelctl. scripts/completions.py writes this file.

function __modelctl_verb_is
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv
end

function __modelctl_lacks_argument
    set -l words (commandline -opc)
    set -l before $words[2]
    for word in $words[3..]
        string match -q -- '-*' $word $before; or return 1
        set before $word
    end
    return 0
end

function __modelctl_saved
    set -l config ~/.config
    string match -q '/*' -- "$XDG_CONFIG_HOME"; and set config $XDG_CONFIG_HOME
    set -l files $config/modelctl/$argv/*.toml
    string replace -rf -- '^.*/([^/]*)\.toml$' '$1' $files ''
end

function __modelctl_models
    set -l hub ~/.cache/huggingface/hub
    test -n "$XDG_CACHE_HOME"; and set hub $XDG_CACHE_HOME/huggingface/hub
    test -n "$HF_HOME"; and set hub $HF_HOME/hub
    test -n "$HUGGINGFACE_HUB_CACHE"; and set hub $HUGGINGFACE_HUB_CACHE
    test -n "$HF_HUB_CACHE"; and set hub $HF_HUB_CACHE
    set -l folders (string replace -r -- '^~' $HOME $hub)/models--*
    string replace -rf -- '^.*/models--' '' $folders '' | string replace -- -- /
end

complete -e modelctl
complete -c modelctl -f
complete -c modelctl -l help -d 'Show help.'
complete -c modelctl -n '__modelctl_verb_is ""' -l version -d 'Show the version.'

complete -c modelctl -n '__modelctl_verb_is ""' -a chat -d 'Talk to a model, starting it first if need be.'
complete -c modelctl -n '__modelctl_verb_is chat' -n __modelctl_lacks_argument -F -a '(__modelctl_saved servers) (__modelctl_saved remotes) (__modelctl_models)'
complete -c modelctl -n '__modelctl_verb_is chat' -l effort -x -a 'none minimal low medium high xhigh max' -d 'How hard to think: none to max.'
complete -c modelctl -n '__modelctl_verb_is chat' -l system -x -d 'The system prompt.'
complete -c modelctl -n '__modelctl_verb_is chat' -l max-tokens -x -d 'Limit the thinking and answer together.'
complete -c modelctl -n '__modelctl_verb_is chat' -l name -x -d 'By default taken from the model.'
complete -c modelctl -n '__modelctl_verb_is chat' -l port -x -d 'By default the first free one from 8000.'
complete -c modelctl -n '__modelctl_verb_is chat' -l profile -x -a 'action corpus open (__modelctl_saved profiles)' -d 'The thinking budget: open, action, corpus or your own.'
complete -c modelctl -n '__modelctl_verb_is chat' -l gpus -x -d 'Indices or UUIDs, such as 0,1. By default those with room.'
complete -c modelctl -n '__modelctl_verb_is chat' -l env -x -d 'Set a variable. KEY alone copies it from this shell.'
complete -c modelctl -n '__modelctl_verb_is chat' -l unset -x -d 'Remove a saved flag, variable or setting.'
complete -c modelctl -n '__modelctl_verb_is chat' -l no-api-key -d 'Serve without a key, even beyond loopback. It is saved.'
complete -c modelctl -n '__modelctl_verb_is chat' -l emulate -l no-emulate -d 'Run vLLM on the CPU, slowly, to rehearse.'
complete -c modelctl -n '__modelctl_verb_is chat' -l executable -r -F -d 'The vllm or sglang command. By default the one on PATH.'
complete -c modelctl -n '__modelctl_verb_is chat' -l vllm -x -d 'Run this version of vLLM, and install it if need be.'
complete -c modelctl -n '__modelctl_verb_is chat' -l plain -l no-plain -d 'Load nothing of modelctl\'s into the runtime.'
complete -c modelctl -n '__modelctl_verb_is chat' -l image -x -d 'Run it from this container image.'
complete -c modelctl -n '__modelctl_verb_is chat' -l engine -x -d 'docker or podman. By default the one found.'
complete -c modelctl -n '__modelctl_verb_is chat' -l mount -x -d 'Show the container a folder or volume.'
complete -c modelctl -n '__modelctl_verb_is chat' -l engine-arg -x -d 'A word for `docker run`. These replace the saved ones.'
complete -c modelctl -n '__modelctl_verb_is chat' -l load-timeout -x -d 'How long a load may take. 2h unless given.'
complete -c modelctl -n '__modelctl_verb_is chat' -l hang-timeout -x -d 'Restart an engine stuck this long: 5m, or never.'
complete -c modelctl -n '__modelctl_verb_is chat' -l on-demand -l no-on-demand -d 'Let the router start and stop it.'
complete -c modelctl -n '__modelctl_verb_is chat' -l idle-stop -x -d 'With --on-demand, stop it when idle this long: 10s, 15m.'
complete -c modelctl -n '__modelctl_verb_is chat' -l fit -d 'Take the plan\'s best advice, even at a cost in accuracy or context.'
complete -c modelctl -n '__modelctl_verb_is chat' -l new-api-key -d 'Make an API key, save it and show it once.'
complete -c modelctl -n '__modelctl_verb_is chat' -l runtime -x -a 'vllm sglang' -d 'vllm, the default, or sglang.'
complete -c modelctl -n '__modelctl_verb_is chat' -l force -d 'Start even if the plan says that it does not fit.'
complete -c modelctl -n '__modelctl_verb_is chat' -l yes -d 'Install vLLM if it is missing, without asking.'

complete -c modelctl -n '__modelctl_verb_is ""' -a launch -d 'Run a coding agent on a server\'s model, or print a client\'s settings.'
complete -c modelctl -n '__modelctl_verb_is launch' -n __modelctl_lacks_argument -a 'claude codex opencode aider open-webui openai anthropic (__modelctl_saved servers) (__modelctl_saved remotes)'
complete -c modelctl -n '__modelctl_verb_is launch' -l print -d 'Print the settings instead. Also for open-webui, openai and anthropic.'
complete -c modelctl -n '__modelctl_verb_is launch' -l router -d 'Go through the router, as for a server that is on demand.'

complete -c modelctl -n '__modelctl_verb_is ""' -a start -d 'Plan a server\'s memory, launch it and wait until it answers.'
complete -c modelctl -n '__modelctl_verb_is start' -n __modelctl_lacks_argument -F -a '(__modelctl_saved servers) (__modelctl_models)'
complete -c modelctl -n '__modelctl_verb_is start' -l name -x -d 'By default taken from the model.'
complete -c modelctl -n '__modelctl_verb_is start' -l port -x -d 'By default the first free one from 8000.'
complete -c modelctl -n '__modelctl_verb_is start' -l profile -x -a 'action corpus open (__modelctl_saved profiles)' -d 'The thinking budget: open, action, corpus or your own.'
complete -c modelctl -n '__modelctl_verb_is start' -l gpus -x -d 'Indices or UUIDs, such as 0,1. By default those with room.'
complete -c modelctl -n '__modelctl_verb_is start' -l env -x -d 'Set a variable. KEY alone copies it from this shell.'
complete -c modelctl -n '__modelctl_verb_is start' -l unset -x -d 'Remove a saved flag, variable or setting.'
complete -c modelctl -n '__modelctl_verb_is start' -l no-api-key -d 'Serve without a key, even beyond loopback. It is saved.'
complete -c modelctl -n '__modelctl_verb_is start' -l emulate -l no-emulate -d 'Run vLLM on the CPU, slowly, to rehearse.'
complete -c modelctl -n '__modelctl_verb_is start' -l executable -r -F -d 'The vllm or sglang command. By default the one on PATH.'
complete -c modelctl -n '__modelctl_verb_is start' -l vllm -x -d 'Run this version of vLLM, and install it if need be.'
complete -c modelctl -n '__modelctl_verb_is start' -l plain -l no-plain -d 'Load nothing of modelctl\'s into the runtime.'
complete -c modelctl -n '__modelctl_verb_is start' -l image -x -d 'Run it from this container image.'
complete -c modelctl -n '__modelctl_verb_is start' -l engine -x -d 'docker or podman. By default the one found.'
complete -c modelctl -n '__modelctl_verb_is start' -l mount -x -d 'Show the container a folder or volume.'
complete -c modelctl -n '__modelctl_verb_is start' -l engine-arg -x -d 'A word for `docker run`. These replace the saved ones.'
complete -c modelctl -n '__modelctl_verb_is start' -l load-timeout -x -d 'How long a load may take. 2h unless given.'
complete -c modelctl -n '__modelctl_verb_is start' -l hang-timeout -x -d 'Restart an engine stuck this long: 5m, or never.'
complete -c modelctl -n '__modelctl_verb_is start' -l on-demand -l no-on-demand -d 'Let the router start and stop it.'
complete -c modelctl -n '__modelctl_verb_is start' -l idle-stop -x -d 'With --on-demand, stop it when idle this long: 10s, 15m.'
complete -c modelctl -n '__modelctl_verb_is start' -l fit -d 'Take the plan\'s best advice, even at a cost in accuracy or context.'
complete -c modelctl -n '__modelctl_verb_is start' -l new-api-key -d 'Make an API key, save it and show it once.'
complete -c modelctl -n '__modelctl_verb_is start' -l runtime -x -a 'vllm sglang' -d 'vllm, the default, or sglang.'
complete -c modelctl -n '__modelctl_verb_is start' -l replace -x -a '(__modelctl_saved servers)' -d 'Drain this server and take its place, or bring it back.'
complete -c modelctl -n '__modelctl_verb_is start' -l timeout -x -d 'Give up draining after this long. 600 unless given.'
complete -c modelctl -n '__modelctl_verb_is start' -l no-wait -d 'Return without waiting for the load.'
complete -c modelctl -n '__modelctl_verb_is start' -l force -d 'Start even if the plan says that it does not fit.'
complete -c modelctl -n '__modelctl_verb_is start' -l yes -d 'Install vLLM if it is missing, without asking.'
complete -c modelctl -n '__modelctl_verb_is start' -l dry-run -d 'Print the exact command, and change nothing.'
complete -c modelctl -n '__modelctl_verb_is start' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a add -d 'Check a server and save it, without launching it.'
complete -c modelctl -n '__modelctl_verb_is add' -n __modelctl_lacks_argument -F -a '(__modelctl_saved servers) (__modelctl_models)'
complete -c modelctl -n '__modelctl_verb_is add' -l name -x -a '(__modelctl_saved servers)' -d 'By default taken from the model.'
complete -c modelctl -n '__modelctl_verb_is add' -l port -x -d 'By default the first free one from 8000.'
complete -c modelctl -n '__modelctl_verb_is add' -l profile -x -a 'action corpus open (__modelctl_saved profiles)' -d 'The thinking budget: open, action, corpus or your own.'
complete -c modelctl -n '__modelctl_verb_is add' -l gpus -x -d 'Indices or UUIDs, such as 0,1. By default those with room.'
complete -c modelctl -n '__modelctl_verb_is add' -l env -x -d 'Set a variable. KEY alone copies it from this shell.'
complete -c modelctl -n '__modelctl_verb_is add' -l unset -x -d 'Remove a saved flag, variable or setting.'
complete -c modelctl -n '__modelctl_verb_is add' -l no-api-key -d 'Serve without a key, even beyond loopback. It is saved.'
complete -c modelctl -n '__modelctl_verb_is add' -l emulate -l no-emulate -d 'Run vLLM on the CPU, slowly, to rehearse.'
complete -c modelctl -n '__modelctl_verb_is add' -l executable -r -F -d 'The vllm or sglang command. By default the one on PATH.'
complete -c modelctl -n '__modelctl_verb_is add' -l vllm -x -d 'Run this version of vLLM, and install it if need be.'
complete -c modelctl -n '__modelctl_verb_is add' -l plain -l no-plain -d 'Load nothing of modelctl\'s into the runtime.'
complete -c modelctl -n '__modelctl_verb_is add' -l image -x -d 'Run it from this container image.'
complete -c modelctl -n '__modelctl_verb_is add' -l engine -x -d 'docker or podman. By default the one found.'
complete -c modelctl -n '__modelctl_verb_is add' -l mount -x -d 'Show the container a folder or volume.'
complete -c modelctl -n '__modelctl_verb_is add' -l engine-arg -x -d 'A word for `docker run`. These replace the saved ones.'
complete -c modelctl -n '__modelctl_verb_is add' -l load-timeout -x -d 'How long a load may take. 2h unless given.'
complete -c modelctl -n '__modelctl_verb_is add' -l hang-timeout -x -d 'Restart an engine stuck this long: 5m, or never.'
complete -c modelctl -n '__modelctl_verb_is add' -l on-demand -l no-on-demand -d 'Let the router start and stop it.'
complete -c modelctl -n '__modelctl_verb_is add' -l idle-stop -x -d 'With --on-demand, stop it when idle this long: 10s, 15m.'
complete -c modelctl -n '__modelctl_verb_is add' -l fit -d 'Take the plan\'s best advice, even at a cost in accuracy or context.'
complete -c modelctl -n '__modelctl_verb_is add' -l new-api-key -d 'Make an API key, save it and show it once.'
complete -c modelctl -n '__modelctl_verb_is add' -l runtime -x -a 'vllm sglang' -d 'vllm, the default, or sglang.'
complete -c modelctl -n '__modelctl_verb_is add' -l remote -x -d 'Use an OpenAI-compatible server on another machine.'
complete -c modelctl -n '__modelctl_verb_is add' -l ca-file -r -F -d 'With --remote: trust this private CA.'
complete -c modelctl -n '__modelctl_verb_is add' -l force -d 'Save it even if the plan says that it does not fit.'
complete -c modelctl -n '__modelctl_verb_is add' -l yes -d 'Install vLLM if it is missing, without asking.'
complete -c modelctl -n '__modelctl_verb_is add' -l dry-run -d 'Show the checks and what would happen. Change nothing.'
complete -c modelctl -n '__modelctl_verb_is add' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a import -d 'Write a server\'s file from a Compose file, a unit or a script.'
complete -c modelctl -n '__modelctl_verb_is import' -n __modelctl_lacks_argument -F
complete -c modelctl -n '__modelctl_verb_is import' -l name -x -a '(__modelctl_saved servers)' -d 'By default taken from the model.'
complete -c modelctl -n '__modelctl_verb_is import' -l launch -x -d 'Of several launches, its name or its number.'
complete -c modelctl -n '__modelctl_verb_is import' -l dry-run -d 'Print the server\'s file, and write nothing.'
complete -c modelctl -n '__modelctl_verb_is import' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a stop -d 'Stop a server, unless it is busy.'
complete -c modelctl -n '__modelctl_verb_is stop' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is stop' -l all -d 'Every server that is running, in turn.'
complete -c modelctl -n '__modelctl_verb_is stop' -l wait -d 'If it is busy, turn new requests away and let the rest finish.'
complete -c modelctl -n '__modelctl_verb_is stop' -l timeout -x -d 'Give up draining after this long. 600 unless given.'
complete -c modelctl -n '__modelctl_verb_is stop' -l force -d 'Go on even if that ends requests.'
complete -c modelctl -n '__modelctl_verb_is stop' -l dry-run -d 'Show the checks and what would happen. Change nothing.'
complete -c modelctl -n '__modelctl_verb_is stop' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a restart -d 'Restart a server with changed settings, unless it is busy.'
complete -c modelctl -n '__modelctl_verb_is restart' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is restart' -l all -d 'Every server that is running, in turn.'
complete -c modelctl -n '__modelctl_verb_is restart' -l model -r -F -a '(__modelctl_models)' -d 'Serve another model.'
complete -c modelctl -n '__modelctl_verb_is restart' -l port -x -d 'By default the first free one from 8000.'
complete -c modelctl -n '__modelctl_verb_is restart' -l profile -x -a 'action corpus open (__modelctl_saved profiles)' -d 'The thinking budget: open, action, corpus or your own.'
complete -c modelctl -n '__modelctl_verb_is restart' -l gpus -x -d 'Indices or UUIDs, such as 0,1. By default those with room.'
complete -c modelctl -n '__modelctl_verb_is restart' -l env -x -d 'Set a variable. KEY alone copies it from this shell.'
complete -c modelctl -n '__modelctl_verb_is restart' -l unset -x -d 'Remove a saved flag, variable or setting.'
complete -c modelctl -n '__modelctl_verb_is restart' -l no-api-key -d 'Serve without a key, even beyond loopback. It is saved.'
complete -c modelctl -n '__modelctl_verb_is restart' -l emulate -l no-emulate -d 'Run vLLM on the CPU, slowly, to rehearse.'
complete -c modelctl -n '__modelctl_verb_is restart' -l executable -r -F -d 'The vllm or sglang command. By default the one on PATH.'
complete -c modelctl -n '__modelctl_verb_is restart' -l vllm -x -d 'Run this version of vLLM, and install it if need be.'
complete -c modelctl -n '__modelctl_verb_is restart' -l plain -l no-plain -d 'Load nothing of modelctl\'s into the runtime.'
complete -c modelctl -n '__modelctl_verb_is restart' -l image -x -d 'Run it from this container image.'
complete -c modelctl -n '__modelctl_verb_is restart' -l engine -x -d 'docker or podman. By default the one found.'
complete -c modelctl -n '__modelctl_verb_is restart' -l mount -x -d 'Show the container a folder or volume.'
complete -c modelctl -n '__modelctl_verb_is restart' -l engine-arg -x -d 'A word for `docker run`. These replace the saved ones.'
complete -c modelctl -n '__modelctl_verb_is restart' -l load-timeout -x -d 'How long a load may take. 2h unless given.'
complete -c modelctl -n '__modelctl_verb_is restart' -l hang-timeout -x -d 'Restart an engine stuck this long: 5m, or never.'
complete -c modelctl -n '__modelctl_verb_is restart' -l on-demand -l no-on-demand -d 'Let the router start and stop it.'
complete -c modelctl -n '__modelctl_verb_is restart' -l idle-stop -x -d 'With --on-demand, stop it when idle this long: 10s, 15m.'
complete -c modelctl -n '__modelctl_verb_is restart' -l fit -d 'Take the plan\'s best advice, even at a cost in accuracy or context.'
complete -c modelctl -n '__modelctl_verb_is restart' -l new-api-key -d 'Make an API key, save it and show it once.'
complete -c modelctl -n '__modelctl_verb_is restart' -l wait -d 'If it is busy, turn new requests away and let the rest finish.'
complete -c modelctl -n '__modelctl_verb_is restart' -l timeout -x -d 'Give up draining after this long. 600 unless given.'
complete -c modelctl -n '__modelctl_verb_is restart' -l force -d 'Go on even if that ends requests, or does not fit.'
complete -c modelctl -n '__modelctl_verb_is restart' -l yes -d 'Install vLLM if it is missing, without asking.'
complete -c modelctl -n '__modelctl_verb_is restart' -l dry-run -d 'Show the checks and what would happen. Change nothing.'
complete -c modelctl -n '__modelctl_verb_is restart' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a rollback -d 'Return a server to the last launch that served, unless it is busy.'
complete -c modelctl -n '__modelctl_verb_is rollback' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is rollback' -l wait -d 'If it is busy, turn new requests away and let the rest finish.'
complete -c modelctl -n '__modelctl_verb_is rollback' -l timeout -x -d 'Give up draining after this long. 600 unless given.'
complete -c modelctl -n '__modelctl_verb_is rollback' -l force -d 'Go on even if that ends requests.'
complete -c modelctl -n '__modelctl_verb_is rollback' -l yes -d 'Install vLLM if it is missing, without asking.'
complete -c modelctl -n '__modelctl_verb_is rollback' -l dry-run -d 'Show the checks and what would happen. Change nothing.'
complete -c modelctl -n '__modelctl_verb_is rollback' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a status -d 'Show state, load and memory.'
complete -c modelctl -n '__modelctl_verb_is status' -n __modelctl_lacks_argument -a '(__modelctl_saved servers) (__modelctl_saved remotes)'
complete -c modelctl -n '__modelctl_verb_is status' -l watch -s w -d 'Keep a live view on the screen until Ctrl-C.'
complete -c modelctl -n '__modelctl_verb_is status' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a logs -d 'Print a server\'s log.'
complete -c modelctl -n '__modelctl_verb_is logs' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is logs' -l follow -s f -d 'Keep printing, across restarts too.'
complete -c modelctl -n '__modelctl_verb_is logs' -l lines -s n -x -d 'Only the last N lines.'
complete -c modelctl -n '__modelctl_verb_is logs' -l previous -d 'The log from before the last start or crash.'

complete -c modelctl -n '__modelctl_verb_is ""' -a remove -d 'Delete a stopped server\'s file, records and compiled kernels.'
complete -c modelctl -n '__modelctl_verb_is remove' -n __modelctl_lacks_argument -a '(__modelctl_saved servers) (__modelctl_saved remotes)'
complete -c modelctl -n '__modelctl_verb_is remove' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a enable -d 'Start a server at boot.'
complete -c modelctl -n '__modelctl_verb_is enable' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is enable' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a disable -d 'No longer start a server at boot.'
complete -c modelctl -n '__modelctl_verb_is disable' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is disable' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a run -d 'Run a server in the foreground, for a container or a batch job.'
complete -c modelctl -n '__modelctl_verb_is run' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is run' -l force -d 'Run even if the plan says that it does not fit.'

complete -c modelctl -n '__modelctl_verb_is ""' -a alias -d 'Give a server another name and preset fields, or pool several.'
complete -c modelctl -n '__modelctl_verb_is alias' -n __modelctl_lacks_argument -a 'add list remove (__modelctl_saved servers) (__modelctl_saved remotes)'
complete -c modelctl -n '__modelctl_verb_is alias' -l set -x -d 'Replace this field. Repeatable.'
complete -c modelctl -n '__modelctl_verb_is alias' -l default -x -d 'Give this field if the request does not.'
complete -c modelctl -n '__modelctl_verb_is alias' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a router -d 'Serve every server at one address, and wake them on demand.'
complete -c modelctl -n '__modelctl_verb_is router' -n __modelctl_lacks_argument -a 'start restart stop status logs enable disable run alerts dashboard'
complete -c modelctl -n '__modelctl_verb_is router' -l port -x -d '8080 unless given.'
complete -c modelctl -n '__modelctl_verb_is router' -l host -x -d '127.0.0.1 unless given. Any other needs a key.'
complete -c modelctl -n '__modelctl_verb_is router' -l api-key -x -d 'Opens every server. Or set MODELCTL_ROUTER_API_KEY.'
complete -c modelctl -n '__modelctl_verb_is router' -l new-api-key -d 'Make an API key, save it and show it once.'
complete -c modelctl -n '__modelctl_verb_is router' -l no-api-key -d 'Serve without a key, even beyond loopback. It is saved.'
complete -c modelctl -n '__modelctl_verb_is router' -l allow-origin -x -d 'Let this origin\'s web pages in. Repeatable.'
complete -c modelctl -n '__modelctl_verb_is router' -l tls-cert -r -F -d 'Serve HTTPS with this PEM certificate.'
complete -c modelctl -n '__modelctl_verb_is router' -l tls-key -r -F -d 'Its key, unless that is in the same file.'
complete -c modelctl -n '__modelctl_verb_is router' -l max-wait -x -d 'How long a request may be held. 10m unless given.'
complete -c modelctl -n '__modelctl_verb_is router' -l max-held -x -d 'How many may be held. 1024 unless given.'
complete -c modelctl -n '__modelctl_verb_is router' -l max-held-mib -x -d 'Their size in all. 256 unless given.'
complete -c modelctl -n '__modelctl_verb_is router' -l max-body-mib -x -d 'The size of one body. 64 unless given.'
complete -c modelctl -n '__modelctl_verb_is router' -l unset -x -a 'api-key allow-origin tls' -d 'Drop a saved setting.'
complete -c modelctl -n '__modelctl_verb_is router' -l timeout -x -d 'Give up draining after this long. 600 unless given.'
complete -c modelctl -n '__modelctl_verb_is router' -l force -d 'With stop: end its requests.'
complete -c modelctl -n '__modelctl_verb_is router' -l follow -s f -d 'With logs: keep printing.'
complete -c modelctl -n '__modelctl_verb_is router' -l lines -s n -x -d 'With logs: only the last N lines.'
complete -c modelctl -n '__modelctl_verb_is router' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a usage -d 'Show requests and tokens by key, server or day.'
complete -c modelctl -n '__modelctl_verb_is usage' -l by -x -a 'key server day' -d 'key, server or day. Repeatable. key unless given.'
complete -c modelctl -n '__modelctl_verb_is usage' -l since -x -d 'Read the record from then on: 90m, 2d, 14:30, 2026-03-01.'
complete -c modelctl -n '__modelctl_verb_is usage' -l csv -d 'Print CSV instead of a table.'
complete -c modelctl -n '__modelctl_verb_is usage' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a keys -d 'Give people their own keys to the router, with limits.'
complete -c modelctl -n '__modelctl_verb_is keys' -n __modelctl_lacks_argument -a 'add list set revoke reset (__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is keys' -l servers -x -d 'Open only these servers or aliases: a,b'
complete -c modelctl -n '__modelctl_verb_is keys' -l max-concurrent -x -d 'The most requests at once.'
complete -c modelctl -n '__modelctl_verb_is keys' -l tokens-per-day -x -d 'The most prompt and output tokens a day.'
complete -c modelctl -n '__modelctl_verb_is keys' -l expires -x -d 'Its last day, or a span: 2027-06-30, 30d.'
complete -c modelctl -n '__modelctl_verb_is keys' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a pull -d 'Download the files that a model or a server will load.'
complete -c modelctl -n '__modelctl_verb_is pull' -n __modelctl_lacks_argument -F -a '(__modelctl_saved servers) (__modelctl_models)'
complete -c modelctl -n '__modelctl_verb_is pull' -l force -d 'Download even if the plan says that it does not fit.'
complete -c modelctl -n '__modelctl_verb_is pull' -l dry-run -d 'List the files, and download nothing.'
complete -c modelctl -n '__modelctl_verb_is pull' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a models -d 'List the models on the disk, or delete one.'
complete -c modelctl -n '__modelctl_verb_is models' -l gpu -x -a 'rtx3060 rtx3090 rtx4080 rtx4090 rtx5080 rtx5090 a5000 a6000 rtx6000-ada rtx-pro-6000 t4 a10g a40 l4 l40s a100-40gb a100 h100 h100-pcie h20 h100-nvl h200 b200 dgx-spark' -d 'Judge for a card you do not have: rtx4090, h100, ...'
complete -c modelctl -n '__modelctl_verb_is models' -l gpu-memory -x -d 'That card\'s size, such as 24GiB.'
complete -c modelctl -n '__modelctl_verb_is models' -l delete -r -F -a '(__modelctl_models)' -d 'Delete a model that no server uses from the cache.'
complete -c modelctl -n '__modelctl_verb_is models' -l yes -s y -d 'Delete without asking.'
complete -c modelctl -n '__modelctl_verb_is models' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a plan-memory -d 'Predict whether a model fits, before loading it.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -n __modelctl_lacks_argument -F -a '(__modelctl_saved servers) (__modelctl_models)'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l gpu -x -a 'rtx3060 rtx3090 rtx4080 rtx4090 rtx5080 rtx5090 a5000 a6000 rtx6000-ada rtx-pro-6000 t4 a10g a40 l4 l40s a100-40gb a100 h100 h100-pcie h20 h100-nvl h200 b200 dgx-spark' -d 'Plan for a card you do not have: rtx4090, h100, ...'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l gpu-memory -x -d 'That card\'s size, such as 24GiB.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l gpus -x -d 'Plan on these of this machine\'s GPUs.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l vllm-version -x -d 'Follow this release, not the one that would run.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l compile-cache -x -a 'cold warm' -d 'A first launch is cold and needs more. Detected for a server.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l emulate -d 'Plan for the CPU emulator, in this machine\'s RAM.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l users -x -d 'Give the speed for N at once.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l prompt-tokens -x -d 'The length of each request\'s prompt. By default 1,024.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l output-tokens -x -d 'The length of each request\'s output, thinking included. By default 1,024.'
complete -c modelctl -n '__modelctl_verb_is plan-memory' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a cache -d 'Show what a server holds, and what clears each part.'
complete -c modelctl -n '__modelctl_verb_is cache' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is cache' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a clear-cache -d 'Clear a server\'s caches when no request would be lost.'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -l prefix-only -d 'Drop only reusable prefixes, with no restart.'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -l compiled -d 'Also delete this server\'s compiled kernels.'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -l wait -d 'If it is busy, turn new requests away and let the rest finish.'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -l timeout -x -d 'Give up draining after this long. 600 unless given.'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -l force -d 'Go on even if that ends requests.'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -l dry-run -d 'Show the checks and what would happen. Change nothing.'
complete -c modelctl -n '__modelctl_verb_is clear-cache' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a profiles -d 'List the thinking-budget profiles, or resolve a request.'
complete -c modelctl -n '__modelctl_verb_is profiles' -n __modelctl_lacks_argument -a 'action corpus open (__modelctl_saved profiles) (__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is profiles' -l effort -x -a 'none minimal low medium high xhigh max' -d 'The request\'s effort: none, minimal, low, medium, high, xhigh, max.'
complete -c modelctl -n '__modelctl_verb_is profiles' -l budget -x -d 'The request\'s thinking_token_budget; -1 asks for no limit.'
complete -c modelctl -n '__modelctl_verb_is profiles' -l max-tokens -x -d 'The request\'s max_tokens.'
complete -c modelctl -n '__modelctl_verb_is profiles' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a exec -d 'Run an evaluation harness, and judge the responses that it got.'
complete -c modelctl -n '__modelctl_verb_is exec' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is exec' -l tolerate -x -d 'Allow this share of unfit responses: 0.01 or 1%.'
complete -c modelctl -n '__modelctl_verb_is exec' -l report -r -F -d 'Save the summary as JSON.'
complete -c modelctl -n '__modelctl_verb_is exec' -l router -d 'Go through the router, as for a server that is on demand.'

complete -c modelctl -n '__modelctl_verb_is ""' -a explain -d 'Say why each response ended.'
complete -c modelctl -n '__modelctl_verb_is explain' -F
complete -c modelctl -n '__modelctl_verb_is explain' -l server -x -a '(__modelctl_saved servers)' -d 'Take the context, EOS ids and budgets from a server.'
complete -c modelctl -n '__modelctl_verb_is explain' -l max-model-len -x -d 'The context that the responses were generated with.'
complete -c modelctl -n '__modelctl_verb_is explain' -l request -r -F -d 'The request that was sent, or a batch\'s input file.'
complete -c modelctl -n '__modelctl_verb_is explain' -l all -d 'List every choice, not only 10 of them.'
complete -c modelctl -n '__modelctl_verb_is explain' -l since -x -d 'Read the record from then on: 90m, 2d, 14:30, 2026-03-01.'
complete -c modelctl -n '__modelctl_verb_is explain' -l all-settings -d 'Include requests served under earlier settings.'
complete -c modelctl -n '__modelctl_verb_is explain' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a lengths -d 'Show how long prompts and outputs are, and recommend a context.'
complete -c modelctl -n '__modelctl_verb_is lengths' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is lengths' -l since -x -d 'Read the record from then on: 90m, 2d, 14:30, 2026-03-01.'
complete -c modelctl -n '__modelctl_verb_is lengths' -l all-settings -d 'Include requests served under earlier settings.'
complete -c modelctl -n '__modelctl_verb_is lengths' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a tune -d 'Find the smallest thinking budget that keeps your accuracy.'
complete -c modelctl -n '__modelctl_verb_is tune' -n __modelctl_lacks_argument -F -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is tune' -l budgets -x -d 'Chosen from the thoughts\' lengths unless given.'
complete -c modelctl -n '__modelctl_verb_is tune' -l tolerance -x -d 'The accuracy that a budget may lose.'
complete -c modelctl -n '__modelctl_verb_is tune' -l scorer -x -d 'Reads a JSON object, and prints a score of 0 to 1.'
complete -c modelctl -n '__modelctl_verb_is tune' -l max-tokens -x -d 'Limit a thought. By default it may fill the context.'
complete -c modelctl -n '__modelctl_verb_is tune' -l samples -x -d 'Thoughts for each prompt.'
complete -c modelctl -n '__modelctl_verb_is tune' -l concurrency -x -d 'Requests at once.'
complete -c modelctl -n '__modelctl_verb_is tune' -l timeout -x -d 'How long a request may take.'
complete -c modelctl -n '__modelctl_verb_is tune' -l output -r -F -d 'Write every answer and its score here.'
complete -c modelctl -n '__modelctl_verb_is tune' -l save -x -a 'action corpus open (__modelctl_saved profiles)' -d 'Save the recommendation as a profile.'
complete -c modelctl -n '__modelctl_verb_is tune' -l force -d 'Let --save replace a profile.'
complete -c modelctl -n '__modelctl_verb_is tune' -l fresh -d 'First delete the work kept for this server.'
complete -c modelctl -n '__modelctl_verb_is tune' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a check -d 'Prove a running server\'s settings, one layer at a time.'
complete -c modelctl -n '__modelctl_verb_is check' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is check' -l load -d 'End with a short ramp of input length and concurrency.'
complete -c modelctl -n '__modelctl_verb_is check' -l timeout -x -d 'How long a probe may wait.'
complete -c modelctl -n '__modelctl_verb_is check' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a bench -d 'Measure a running server\'s speed at rising numbers of users.'
complete -c modelctl -n '__modelctl_verb_is bench' -n __modelctl_lacks_argument -a '(__modelctl_saved servers)'
complete -c modelctl -n '__modelctl_verb_is bench' -l users -x -d 'Unless given, they double until a limit is missed.'
complete -c modelctl -n '__modelctl_verb_is bench' -l prompt-tokens -x -d 'By default, its traffic\'s median.'
complete -c modelctl -n '__modelctl_verb_is bench' -l output-tokens -x -d 'With thinking. By default, its traffic\'s median.'
complete -c modelctl -n '__modelctl_verb_is bench' -l max-first-token -x -d 'The longest that a user may wait.'
complete -c modelctl -n '__modelctl_verb_is bench' -l min-speed -x -d 'The fewest a second that a user may get.'
complete -c modelctl -n '__modelctl_verb_is bench' -l rounds -x -d 'Requests for each user.'
complete -c modelctl -n '__modelctl_verb_is bench' -l compare -x -a '(__modelctl_saved servers)' -d 'Repeat that server\'s last bench, and show both.'
complete -c modelctl -n '__modelctl_verb_is bench' -l saved -d 'Show the last result, and measure nothing.'
complete -c modelctl -n '__modelctl_verb_is bench' -l kernel -d 'Time the budget kernel beside vLLM\'s instead.'
complete -c modelctl -n '__modelctl_verb_is bench' -l force -d 'Go on even if others use it.'
complete -c modelctl -n '__modelctl_verb_is bench' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a install -d 'Install vLLM in a folder of modelctl\'s own, or list or remove such installs.'
complete -c modelctl -n '__modelctl_verb_is install' -n __modelctl_lacks_argument 
complete -c modelctl -n '__modelctl_verb_is install' -l index -x -d 'Look in this index first, as for a CUDA 12 build.'
complete -c modelctl -n '__modelctl_verb_is install' -l emulate -d 'Install even if this GPU cannot run it.'
complete -c modelctl -n '__modelctl_verb_is install' -l list -d 'List the installs, and the servers that need each.'
complete -c modelctl -n '__modelctl_verb_is install' -l remove -d 'Delete VERSION, unless a server needs it.'
complete -c modelctl -n '__modelctl_verb_is install' -l force -d 'With --remove, go on even if a rollback needs it.'
complete -c modelctl -n '__modelctl_verb_is install' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a doctor -d 'Check that this machine is ready to serve.'
complete -c modelctl -n '__modelctl_verb_is doctor' -l executable -r -F -d 'A vllm to check, in place of those the servers use.'
complete -c modelctl -n '__modelctl_verb_is doctor' -l json -d 'Print one JSON object instead of text.'

complete -c modelctl -n '__modelctl_verb_is ""' -a completion -d 'Print or install shell completion.'
complete -c modelctl -n '__modelctl_verb_is completion' -n __modelctl_lacks_argument -a 'bash zsh fish'
complete -c modelctl -n '__modelctl_verb_is completion' -l install -d 'Write the script where the shell looks for it.'

set -l vllm -c modelctl -n '__modelctl_verb_is add chat plan-memory pull restart start' -d vLLM
complete $vllm -l additional-config -x
complete $vllm -l aggregate-engine-logging
complete $vllm -l all2all-backend -x -a 'allgather_reducescatter alltoall_batched auto deepep_high_throughput deepep_low_latency deepep_v2 flashinfer_all2allv flashinfer_nvlink_one_sided flashinfer_nvlink_two_sided mooncake_ep moonep mori mori_high_throughput mori_low_latency naive nixl_ep pplx'
complete $vllm -l all2all-timeout-seconds -x
complete $vllm -l allow-credentials -l no-allow-credentials
complete $vllm -l allow-deprecated-quantization -l no-allow-deprecated-quantization
complete $vllm -l allowed-headers -x
complete $vllm -l allowed-local-media-path -r -F
complete $vllm -l allowed-media-domains -x
complete $vllm -l allowed-methods -x
complete $vllm -l allowed-origins -x
complete $vllm -l anthropic-disabled-thinking-effort -x -a 'auto high low max medium none xhigh'
complete $vllm -l api-key -x
complete $vllm -l api-server-count -o asc -x
complete $vllm -l async-scheduling -l no-async-scheduling
complete $vllm -l async-scheduling-depth -x
complete $vllm -l attention-backend -x
complete $vllm -l attention-config -o ac -x
complete $vllm -l aux-output-config -x
complete $vllm -l block-size -x
complete $vllm -l cache-aware-admission-threshold -x
complete $vllm -l cache-aware-admission-window -x
complete $vllm -l chat-template -r -F
complete $vllm -l chat-template-content-format -x -a 'auto openai string'
complete $vllm -l checkpoint-prepare-on-startup -l no-checkpoint-prepare-on-startup
complete $vllm -l code-revision -x
complete $vllm -l cohere-format -x
complete $vllm -l cohere-is-reasoning-model -l no-cohere-is-reasoning-model
complete $vllm -l collect-detailed-traces -x
complete $vllm -l compilation-config -o cc -x
complete $vllm -l config -r -F
complete $vllm -l config-format -x
complete $vllm -l convert -x -a 'auto classify embed none'
complete $vllm -l cp-kv-cache-interleave-size -x
complete $vllm -l cpu-distributed-timeout-seconds -x
complete $vllm -l cpu-offload-gb -x
complete $vllm -l cpu-offload-params -x
complete $vllm -l cudagraph-capture-sizes -x
complete $vllm -l cudagraph-metrics -l no-cudagraph-metrics
complete $vllm -l custom-histogram-buckets -x
complete $vllm -l data-parallel-address -o dpa -x
complete $vllm -l data-parallel-backend -o dpb -x
complete $vllm -l data-parallel-coordinator-startup-timeout-seconds -x
complete $vllm -l data-parallel-external-lb -o dpe -l no-data-parallel-external-lb
complete $vllm -l data-parallel-hybrid-lb -o dph -l no-data-parallel-hybrid-lb
complete $vllm -l data-parallel-multi-port-external-lb -o dpm
complete $vllm -l data-parallel-rank -o dpn -x
complete $vllm -l data-parallel-rpc-port -o dpp -x
complete $vllm -l data-parallel-size -o dp -x
complete $vllm -l data-parallel-size-local -o dpl -x
complete $vllm -l data-parallel-start-rank -o dpr -x
complete $vllm -l data-parallel-supervisor-port -x
complete $vllm -l dbo-decode-token-threshold -x
complete $vllm -l dbo-prefill-token-threshold -x
complete $vllm -l dbo-schedule -x
complete $vllm -l dcp-comm-backend -x
complete $vllm -l dcp-kv-cache-interleave-size -x
complete $vllm -l dcp-q-replicate -l no-dcp-q-replicate
complete $vllm -l decode-context-parallel-size -o dcp -x
complete $vllm -l default-chat-template-kwargs -x
complete $vllm -l default-mm-loras -x
complete $vllm -l device-ids -x
complete $vllm -l diffusion-config -o dc -x
complete $vllm -l disable-access-log-for-endpoints -x
complete $vllm -l disable-chunked-mm-input -l no-disable-chunked-mm-input -l enable-chunked-mm-input
complete $vllm -l disable-custom-all-reduce -l no-disable-custom-all-reduce -l enable-custom-all-reduce
complete $vllm -l disable-fastapi-docs -l no-disable-fastapi-docs -l enable-fastapi-docs
complete $vllm -l disable-hybrid-kv-cache-manager -l no-disable-hybrid-kv-cache-manager -l enable-hybrid-kv-cache-manager
complete $vllm -l disable-log-stats
complete $vllm -l disable-nccl-for-dp-synchronization -l no-disable-nccl-for-dp-synchronization -l enable-nccl-for-dp-synchronization
complete $vllm -l disable-sliding-window -l no-disable-sliding-window -l enable-sliding-window
complete $vllm -l disable-uvicorn-access-log -l no-disable-uvicorn-access-log -l enable-uvicorn-access-log
complete $vllm -l distributed-executor-backend -x
complete $vllm -l distributed-timeout-seconds -x
complete $vllm -l download-dir -r -F
complete $vllm -l dp-supervisor-probe-failure-threshold -x
complete $vllm -l dp-supervisor-probe-interval-s -x
complete $vllm -l dp-supervisor-probe-timeout-s -x
complete $vllm -l dp-sync-interval -x
complete $vllm -l dtype -x -a 'auto bfloat16 float float16 float32 half'
complete $vllm -l ec-events-config -x
complete $vllm -l ec-manager-config -x
complete $vllm -l ec-transfer-config -x
complete $vllm -l elastic-ep-max-dp-size -x
complete $vllm -l enable-auto-tool-choice -l no-enable-auto-tool-choice -l disable-auto-tool-choice
complete $vllm -l enable-batch-sharded-sampling -l no-enable-batch-sharded-sampling -l disable-batch-sharded-sampling
complete $vllm -l enable-chunked-prefill -l no-enable-chunked-prefill -l disable-chunked-prefill
complete $vllm -l enable-cumem-allocator -l no-enable-cumem-allocator -l disable-cumem-allocator
complete $vllm -l enable-dbo -l no-enable-dbo -l disable-dbo
complete $vllm -l enable-elastic-ep -l no-enable-elastic-ep -l disable-elastic-ep
complete $vllm -l enable-ep-weight-filter -l no-enable-ep-weight-filter -l disable-ep-weight-filter
complete $vllm -l enable-eplb -l no-enable-eplb -l disable-eplb
complete $vllm -l enable-expert-parallel -o ep -l no-enable-expert-parallel -l disable-expert-parallel
complete $vllm -l enable-extensible-kv-cache -l no-enable-extensible-kv-cache -l disable-extensible-kv-cache
complete $vllm -l enable-fault-tolerance -l no-enable-fault-tolerance -l disable-fault-tolerance
complete $vllm -l enable-flash-late-interaction -l no-enable-flash-late-interaction -l disable-flash-late-interaction
complete $vllm -l enable-flashinfer-autotune -l no-enable-flashinfer-autotune -l disable-flashinfer-autotune
complete $vllm -l enable-force-include-usage -l no-enable-force-include-usage -l disable-force-include-usage
complete $vllm -l enable-hc-sp -l no-enable-hc-sp -l disable-hc-sp
complete $vllm -l enable-layerwise-nvtx-tracing -l no-enable-layerwise-nvtx-tracing -l disable-layerwise-nvtx-tracing
complete $vllm -l enable-log-deltas -l no-enable-log-deltas -l disable-log-deltas
complete $vllm -l enable-log-outputs -l no-enable-log-outputs -l disable-log-outputs
complete $vllm -l enable-log-requests -l no-enable-log-requests -l disable-log-requests
complete $vllm -l enable-logging-iteration-details -l no-enable-logging-iteration-details -l disable-logging-iteration-details
complete $vllm -l enable-lora -l no-enable-lora -l disable-lora
complete $vllm -l enable-lora-embedding-modules -l no-enable-lora-embedding-modules -l disable-lora-embedding-modules
complete $vllm -l enable-mamba-cache-stochastic-rounding -l no-enable-mamba-cache-stochastic-rounding -l disable-mamba-cache-stochastic-rounding
complete $vllm -l enable-mamba-shared-prefix-checkpoint -l no-enable-mamba-shared-prefix-checkpoint -l disable-mamba-shared-prefix-checkpoint
complete $vllm -l enable-mfu-metrics -l no-enable-mfu-metrics -l disable-mfu-metrics
complete $vllm -l enable-mixed-moe-lora-format -l no-enable-mixed-moe-lora-format -l disable-mixed-moe-lora-format
complete $vllm -l enable-mm-embeds -l no-enable-mm-embeds -l disable-mm-embeds
complete $vllm -l enable-moe-shared-loras -l no-enable-moe-shared-loras -l disable-moe-shared-loras
complete $vllm -l enable-nccl-comm-suspend -l no-enable-nccl-comm-suspend -l disable-nccl-comm-suspend
complete $vllm -l enable-offline-docs -l no-enable-offline-docs -l disable-offline-docs
complete $vllm -l enable-per-request-metrics -l no-enable-per-request-metrics -l disable-per-request-metrics
complete $vllm -l enable-prefill-hold -l no-enable-prefill-hold -l disable-prefill-hold
complete $vllm -l enable-prefix-caching -l no-enable-prefix-caching -l disable-prefix-caching
complete $vllm -l enable-prompt-embeds -l no-enable-prompt-embeds -l disable-prompt-embeds
complete $vllm -l enable-prompt-token-ids -l no-enable-prompt-token-ids -l disable-prompt-token-ids
complete $vllm -l enable-prompt-tokens-details -l no-enable-prompt-tokens-details -l disable-prompt-tokens-details
complete $vllm -l enable-request-id-headers -l no-enable-request-id-headers -l disable-request-id-headers
complete $vllm -l enable-return-routed-experts -l no-enable-return-routed-experts -l disable-return-routed-experts
complete $vllm -l enable-scale-out -l no-enable-scale-out -l disable-scale-out
complete $vllm -l enable-server-load-tracking -l no-enable-server-load-tracking -l disable-server-load-tracking
complete $vllm -l enable-shm-tensor-arena -l no-enable-shm-tensor-arena -l disable-shm-tensor-arena
complete $vllm -l enable-sleep-mode -l no-enable-sleep-mode -l disable-sleep-mode
complete $vllm -l enable-ssl-refresh -l no-enable-ssl-refresh -l disable-ssl-refresh
complete $vllm -l enable-tokenizer-info-endpoint -l no-enable-tokenizer-info-endpoint -l disable-tokenizer-info-endpoint
complete $vllm -l enable-tower-connector-lora -l no-enable-tower-connector-lora -l disable-tower-connector-lora
complete $vllm -l enable-trace-replay -l no-enable-trace-replay -l disable-trace-replay
complete $vllm -l encoder-cache-size -x
complete $vllm -l endpoint-plugin-stop-timeout -x
complete $vllm -l enforce-eager -l no-enforce-eager
complete $vllm -l engram-config -x
complete $vllm -l eplb-config -x
complete $vllm -l exclude-tools-when-tool-choice-none -l no-exclude-tools-when-tool-choice-none
complete $vllm -l expert-placement-strategy -x -a 'linear round_robin'
complete $vllm -l fail-on-environ-validation -l no-fail-on-environ-validation
complete $vllm -l fault-tolerance-config -x
complete $vllm -l fingerprint-mode -x -a 'custom full hash none'
complete $vllm -l fingerprint-value -x
complete $vllm -l fully-sharded-loras -l no-fully-sharded-loras
complete $vllm -l gdn-prefill-backend -x
complete $vllm -l generation-config -x
complete $vllm -l gpu-memory-utilization -l device-memory-utilization -x
complete $vllm -l grpc
complete $vllm -l grpc-port -x
complete $vllm -l h11-max-header-count -x
complete $vllm -l h11-max-incomplete-event-size -x
complete $vllm -l headless
complete $vllm -l headless-client-handshake-address -x
complete $vllm -l hf-config-path -r -F
complete $vllm -l hf-overrides -x
complete $vllm -l hf-token
complete $vllm -l host -x
complete $vllm -l ignore-patterns -x
complete $vllm -l interleave-mm-strings -l no-interleave-mm-strings
complete $vllm -l io-processor-plugin -r -F
complete $vllm -l ir-op-priority -x
complete $vllm -l jit-monitor-mode -x -a 'error warn'
complete $vllm -l jit-monitor-verbose -l no-jit-monitor-verbose
complete $vllm -l kda-decode-backend -x
complete $vllm -l kda-prefill-backend -x
complete $vllm -l kernel-config -x
complete $vllm -l kv-cache-dtype -x -a 'auto bfloat16 float16 fp8 fp8_e4m3 fp8_e5m2'
complete $vllm -l kv-cache-dtype-skip-layers -x
complete $vllm -l kv-cache-memory-bytes -x
complete $vllm -l kv-cache-metrics -l no-kv-cache-metrics
complete $vllm -l kv-cache-metrics-sample -x
complete $vllm -l kv-events-config -x
complete $vllm -l kv-offloading-backend -x -a 'lmcache native'
complete $vllm -l kv-offloading-size -x
complete $vllm -l kv-sharing-fast-prefill -l no-kv-sharing-fast-prefill
complete $vllm -l kv-transfer-config -x
complete $vllm -l language-model-only -l no-language-model-only
complete $vllm -l limit-mm-per-prompt -x
complete $vllm -l linear-backend -x
complete $vllm -l load-format -x
complete $vllm -l log-error-stack -l no-log-error-stack
complete $vllm -l log-level -x
complete $vllm -l logging-config -x
complete $vllm -l logits-processors -x
complete $vllm -l logprobs-mode -x -a 'processed_logits processed_logprobs raw_logits raw_logprobs'
complete $vllm -l long-prefill-token-threshold -x
complete $vllm -l long-prefill-token-threshold-adaptive -l no-long-prefill-token-threshold-adaptive
complete $vllm -l lora-dtype -x -a 'auto bfloat16 float16'
complete $vllm -l lora-modules -x
complete $vllm -l lora-split-k-reduction -x -a 'atomic kernel'
complete $vllm -l lora-target-modules -x
complete $vllm -l mamba-backend -x
complete $vllm -l mamba-block-size -x
complete $vllm -l mamba-cache-dtype -x -a 'auto bfloat16 float16 float32'
complete $vllm -l mamba-cache-philox-rounds -x
complete $vllm -l mamba-prefill-backend -x
complete $vllm -l mamba-ssm-cache-dtype -x -a 'auto bfloat16 float16 float32 fp8 int8'
complete $vllm -l mamba-ssu-algorithm -x
complete $vllm -l masked-token-ids -x
complete $vllm -l master-addr -x
complete $vllm -l master-port -x
complete $vllm -l max-async-kv-loads-per-step -x
complete $vllm -l max-cpu-loras -x
complete $vllm -l max-cudagraph-capture-size -x
complete $vllm -l max-expert-lora-rank -x
complete $vllm -l max-log-len -x
complete $vllm -l max-logprobs -x
complete $vllm -l max-lora-cls-labels -x
complete $vllm -l max-lora-rank -x
complete $vllm -l max-loras -x
complete $vllm -l max-model-len -x
complete $vllm -l max-num-active-seqs -x
complete $vllm -l max-num-batched-tokens -x
complete $vllm -l max-num-inflight-kv-loads -x
complete $vllm -l max-num-queued-reqs -x
complete $vllm -l max-num-queued-tokens -x
complete $vllm -l max-num-scheduled-tokens -x
complete $vllm -l max-num-seqs -x
complete $vllm -l max-parallel-loading-workers -x
complete $vllm -l max-tokenize-tokens -x
complete $vllm -l media-io-kwargs -x
complete $vllm -l middleware -x
complete $vllm -l mm-device-do-normalize -l no-mm-device-do-normalize
complete $vllm -l mm-encoder-attn-backend -x
complete $vllm -l mm-encoder-attn-dtype -x
complete $vllm -l mm-encoder-fp8-scale-path -r -F
complete $vllm -l mm-encoder-fp8-scale-save-every-wrap -l no-mm-encoder-fp8-scale-save-every-wrap
complete $vllm -l mm-encoder-fp8-scale-save-margin -x
complete $vllm -l mm-encoder-fp8-scale-save-path -r -F
complete $vllm -l mm-encoder-only -l no-mm-encoder-only
complete $vllm -l mm-encoder-tp-mode -x -a 'data weights'
complete $vllm -l mm-hasher-algorithm -x -a 'blake3 sha256 sha512'
complete $vllm -l mm-ipc-gpu-memory-gb -x
complete $vllm -l mm-processor-cache-gb -x
complete $vllm -l mm-processor-cache-type -x -a 'lru shm'
complete $vllm -l mm-processor-device -x
complete $vllm -l mm-processor-kwargs -x
complete $vllm -l mm-shm-cache-buffer-name -x
complete $vllm -l mm-shm-cache-max-object-size-mb -x
complete $vllm -l mm-tensor-ipc -x -a 'direct_rpc torch_shm'
complete $vllm -l mm-tensor-refs-config -x
complete $vllm -l model -r -F -a '(__modelctl_models)'
complete $vllm -l model-class-overrides -x
complete $vllm -l model-impl -x
complete $vllm -l model-loader-extra-config -x
complete $vllm -l model-share-config -x
complete $vllm -l moe-backend -x
complete $vllm -l monokernel -l no-monokernel
complete $vllm -l nnodes -s n -x
complete $vllm -l node-rank -s r -x
complete $vllm -l num-gpu-blocks-override -x
complete $vllm -l numa-bind -l no-numa-bind
complete $vllm -l numa-bind-cpus -x
complete $vllm -l numa-bind-nodes -x
complete $vllm -l offload-backend -x -a 'auto prefetch uva'
complete $vllm -l offload-group-size -x
complete $vllm -l offload-num-in-group -x
complete $vllm -l offload-params -x
complete $vllm -l offload-prefetch-step -x
complete $vllm -l optimization-level -x
complete $vllm -l otlp-traces-endpoint -x
complete $vllm -l override-generation-config -x
complete $vllm -l per-request-spec-decode-metrics -x -a 'detailed none summary'
complete $vllm -l performance-mode -x -a 'balanced interactivity throughput'
complete $vllm -l pipeline-parallel-size -o pp -x
complete $vllm -l pooler-config -x
complete $vllm -l port -x
complete $vllm -l pp-microbatch-min-tokens -x
complete $vllm -l prefill-context-parallel-size -o pcp -x
complete $vllm -l prefill-hold-max-wait -x
complete $vllm -l prefill-hold-ttft-weight -x
complete $vllm -l prefill-schedule-interval -x
complete $vllm -l prefix-cache-retention-interval -x
complete $vllm -l prefix-caching-hash-algo -x -a 'sha256 sha256_cbor xxhash xxhash_cbor'
complete $vllm -l prefix-match-unit -x
complete $vllm -l profiler-config -x
complete $vllm -l pt-load-map-location -x
complete $vllm -l quantization -s q -x
complete $vllm -l quantization-config -x
complete $vllm -l ray-workers-use-nsight -l no-ray-workers-use-nsight
complete $vllm -l reasoning-config -x
complete $vllm -l reasoning-effort-map -x
complete $vllm -l reasoning-parser -x -a 'beam cohere_command3 cohere_command4 deepseek_r1 deepseek_v3 deepseek_v4 deepseek_v41 ergo ernie45 gemma4 glm45 glm47 granite granite_thinking_parser hf holo2 hunyuan_a13b hy_v3 hy_v4 inkling k2_horizon kimi_k2 kimi_k3 ling3 mimo minicpmv minimax_m2 minimax_m2_append_think minimax_m3 mistral muse muse_glimmer musespark nemotron_v3 olmo3 openai_gptoss plamo3 poolside_v1 qwen3 qwen4 ripple seed_oss step3 step3p5 step5 zaya'
complete $vllm -l reasoning-parser-plugin -r -F
complete $vllm -l release-weight-page-cache -l no-release-weight-page-cache
complete $vllm -l renderer-num-workers -x
complete $vllm -l replayssm-buffer-len -x
complete $vllm -l response-role -x
complete $vllm -l return-sampling-mask -l no-return-sampling-mask
complete $vllm -l return-tokens-as-token-ids -l no-return-tokens-as-token-ids
complete $vllm -l revision -x
complete $vllm -l root-path -r -F
complete $vllm -l runner -x -a 'auto draft generate pooling'
complete $vllm -l safetensors-load-strategy -x
complete $vllm -l safetensors-prefetch-block-size -x
complete $vllm -l safetensors-prefetch-num-threads -x
complete $vllm -l scheduler-cls -x
complete $vllm -l scheduler-reserve-full-isl -l no-scheduler-reserve-full-isl
complete $vllm -l scheduling-policy -x -a 'fcfs priority'
complete $vllm -l seed -x
complete $vllm -l served-model-name -x
complete $vllm -l show-hidden-metrics-for-version -x
complete $vllm -l shuffle-safetensors-files -l no-shuffle-safetensors-files
complete $vllm -l shutdown-timeout -x
complete $vllm -l skip-mm-profiling -l no-skip-mm-profiling
complete $vllm -l skip-tokenizer-init -l no-skip-tokenizer-init
complete $vllm -l sleep-mode-backend -x
complete $vllm -l sleep-mode-offload-cudagraph -l no-sleep-mode-offload-cudagraph
complete $vllm -l sleep-preserve-parameter-names -x
complete $vllm -l sparse-indexer-topk-backend -x
complete $vllm -l spec-method -x
complete $vllm -l spec-model -r -F -a '(__modelctl_models)'
complete $vllm -l spec-tokens -x
complete $vllm -l specialize-active-lora -l no-specialize-active-lora
complete $vllm -l speculative-config -o sc -x
complete $vllm -l sse-keep-alive-interval -x
complete $vllm -l ssl-ca-certs -r -F
complete $vllm -l ssl-cert-reqs -x
complete $vllm -l ssl-certfile -r -F
complete $vllm -l ssl-ciphers -x
complete $vllm -l ssl-keyfile -r -F
complete $vllm -l stream-interval -x
complete $vllm -l structured-outputs-config -x
complete $vllm -l swa-bounded-replay -l no-swa-bounded-replay
complete $vllm -l tensor-parallel-size -o tp -x
complete $vllm -l tokenizer -r -F -a '(__modelctl_models)'
complete $vllm -l tokenizer-mode -x
complete $vllm -l tokenizer-revision -x
complete $vllm -l tokens-only -l no-tokens-only
complete $vllm -l tool-call-parser -x -a 'apertus beam cohere_command3 cohere_command4 deepseek_v3 deepseek_v31 deepseek_v32 deepseek_v4 deepseek_v41 dots ergo ernie45 functiongemma gemma4 gigachat3 glm45 glm47 granite granite-20b-fc granite4 granite_toolcall_parser hermes hf hunyuan_a13b hy_v3 hy_v4 inkling internlm k2_horizon kimi_k2 kimi_k3 lfm2 ling3 llama3_json llama4_json llama4_pythonic longcat mimo minicpm5 minimax_m2 minimax_m3 mistral muse muse_glimmer musespark olmo3 openai phi4_mini_json plamo3 poolside_v1 pythonic qwen3_coder qwen3_json qwen3_xml qwen4 ripple seed_oss step3 step3p5 step5 xlam zaya zaya_xml'
complete $vllm -l tool-parser-plugin -r -F
complete $vllm -l tool-server -x
complete $vllm -l tool-strict-level -x
complete $vllm -l trust-remote-code -l no-trust-remote-code
complete $vllm -l trust-request-chat-template -l no-trust-request-chat-template
complete $vllm -l trust-request-mm-kwargs -l no-trust-request-mm-kwargs
complete $vllm -l ubatch-size -x
complete $vllm -l uds -r -F
complete $vllm -l use-fp64-gumbel -l no-use-fp64-gumbel
complete $vllm -l use-replayssm -l no-use-replayssm
complete $vllm -l use-tqdm-on-load -l no-use-tqdm-on-load
complete $vllm -l uvicorn-log-level -x -a 'critical debug error info trace warning'
complete $vllm -l video-pruning-method -x -a 'evs vidcom2'
complete $vllm -l video-pruning-rate -x
complete $vllm -l watchdog-config -x
complete $vllm -l watermark -x
complete $vllm -l watermark-config -x
complete $vllm -l weight-transfer-config -x
complete $vllm -l worker-cls -x
complete $vllm -l worker-extension-cls -x
