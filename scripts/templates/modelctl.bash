# bash completion for modelctl. scripts/completions.py writes this file.

# These set the caller's `flags`, `value` and `argument`.
_modelctl_describe() {
    case $1 in
@VERB_CASES@
    esac
}

_modelctl_value_of() {
    case "$1 $2" in
@VALUE_CASES@
    @VLLM_VERBS@) _modelctl_vllm_value_of "$2" ;;
    esac
}

_modelctl_vllm_value_of() {
    case $1 in
@VLLM_VALUE_CASES@
    esac
}

_modelctl_vllm_flags='@VLLM_FLAGS@'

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
        value='@VERBS@'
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
