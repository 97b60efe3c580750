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
@OWN@

set -l vllm -c modelctl -n '__modelctl_verb_is @VLLM_VERBS@' -d vLLM
@VLLM@
