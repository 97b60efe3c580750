"""Real Bash says what a script's launch is, with a `vllm` that shows what it was given."""

import os
import random
import subprocess

import pytest

from modelctl.errors import BadInput
from modelctl.importing.search import Search
from modelctl.importing.unknown import require_known

SHOW = '#!/bin/sh\nshift; printf "%s\\0" "$@" "${V-unset}" "$(pwd)" >&3\n'
SCRIPTS = [
    r"""vllm serve a\ b 'c d' "e\"f\g" --x='a'"b"$OUTER/d ~/x a~ "" $'a\tb' a#b # no""",
    'vllm serve m \\\n  --a 1\\\n --b=c\\\nd "e\\\nf" `# why` \\\n --g',
    'A="1  2"; E=; vllm serve $A "$A" x${A}y $E "$E" $NONE ${E:-a b} "${E:-"c  d"}" ${E-z}',
    'M=Org/Big.v1; vllm serve ${M##*/} ${M%.*} ${M,,} ${M/Big/x} ${M:+--on "$M"} ${N:+off}',
    'A=(-a "b c" #it\'s\n $OUTER)\nA+=(z); N=(); vllm serve "${A[@]}" "${N[@]}" ${A[1]} "${A[*]}"',
    "true && vllm serve m > log --after",
    "mkdir -p logs && export V=1; M=m; f() { local M=n; }; f; vllm serve $M",
    "P=1; while [[ $# -gt 0 ]]; do P=$1; shift; done; until false; do vllm serve $P; break; done",
    "V=1; vllm serve m",
    "V=1; export V; V=2; vllm serve m",
    "V=1; V=2 vllm serve $V",
    "V=1 true; vllm serve m",
    "export V=a:~/b W=2; V+=$W; vllm serve m",
    "export V=1; unset V; vllm serve m",
    "set -a; V=1; set +a; vllm serve m",
    "(export V=1); vllm serve m",
    "V=1 nohup env V=2 vllm serve m > log 2>&1 --after </dev/null &\nwait",
    "vllm serve m 2>&1 | tee -a log",
    'cd /usr && export V=$PWD && exec vllm serve m "$@"',
    ': "${P:=80}"; [ -z "$P" ] && P=1; [[ $P == 8* && -d / ]] || P=2; vllm serve ${1:-m} $P',
    'if [ "$OUTER" = no ]; then P=1; elif test 2 -gt 1; then P=2; else P=3; fi; vllm serve $P',
    "case $OUTER in a|b) P=1;; o*) P=2;; *) P=3;; esac; vllm serve $P",
    'go() { local m=$1; shift; vllm serve "$m" "$@"; }\ngo m "a b"',
    "cat > notes <<EOF\nvllm serve no\nEOF\n# vllm serve no\necho vllm serve no\nvllm serve m",
    'for f in a b; do F="$F --$f"; done; eval "vllm serve \'m n\' $F"',
    "export V=1; bash -euo pipefail -c 'vllm serve $V $1' sh x",
    "set -a; . ./vars; set +a; vllm serve $V",
    'vllm serve "$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/m" $(dirname $0)',
    'vllm serve "$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd )"',
    'vllm serve "$(cd "$(dirname "$0")" >/dev/null 2>&1 && pwd)"',
    "P=1; while getopts p: o; do P=2; done; command vllm serve $P",
    "set -- -v -p 81 m; while getopts :vp:q: o; do case $o in p) P=$OPTARG;; v) A=1;; esac; done\n"
    'shift $((OPTIND - 1)); vllm serve $P $A "$@"',
    "M=Qwen3; echo $M | grep -qi 'llama\\|qwen' && A=1; grep -q ^X= .env && A=2\n"
    "vllm serve $A $(grep -q W .env && echo y) $(echo 'a+b' | grep 'a+')",
    "expr 1 - 1 || A=1; vllm serve $A $(expr 8000 + 1) $(expr 2 \\* 3)",
    "vllm serve $(echo a/b/c | sed 's/\\//-/g') $(echo a/b.c | sed 's|.*/||' | sed s/[.]/_/)",
    "vllm serve $(echo ' a  b' | awk '{print $2}') $(grep W .env | awk -F= '{print $2}')",
    "export $(sed 's/#.*//' .env | xargs); vllm serve $W $(tail -n 1 .env) $(uname -s) $(uname -m)",
    "P=1\nfor a do\n P=2\ndone\nvllm serve $P",
    "P=1\nif [ \\( -f a \\) -a -f b ]; then\n echo\nfi\n[ a \\> b ] && echo\nvllm serve $P",
    "echo x$ y; echo a$|cat\nexport V=1\nvllm serve m",
    "echo a | cat | cat # why\nexport V=1\nvllm serve m > log 2>&1",
    "echo a | cat | cat 2>&1\nV=1\nexport V\n\\vllm serve m 2>&1 | cat",
    "echo == é ==\nexport V=1\nvllm serve m",
    "LOG=$(date +%s).log; N=$((1 + 2)); vllm serve m > $LOG\nexit\nvllm serve never",
    """vllm serve m --j '{"a": "$B"}' --k "{\\"a\\": \\"$OUTER\\"}" --o '*' -x=a=b""",
    'TOP="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"; vllm serve "$TOP" "$(dirname "$TOP")"',
    'vllm serve $(cd $(dirname $0)/../lib; pwd -P) `pwd`/m "$(basename "$0" .sh)" ${0%/*}',
    'vllm serve "$(dirname "$(readlink -f "$0")")" $(realpath lib/../vars) ',
    'vllm serve "$(CDPATH= cd -- lib && pwd)"',
    '. lib/where.sh; vllm serve "$LIB" "$(where)" "${BASH_SOURCE[0]}"',
    "pushd lib >/dev/null; A=$PWD; popd; cd lib; cd - >/dev/null; vllm serve $A $PWD",
    "export $(grep -v '^#' .env | xargs); vllm serve $W",
    'export $(cat .env | grep -v \'#\' | xargs); vllm serve $W "$(<vars)" "$(cat < vars)"',
    "set -a; source <(grep -v '^#' .env); vllm serve $W",
    "while IFS='=' read -r k v; do\n [[ $k =~ ^#.*$ || -z $k ]] && continue\n export \"$k=$v\"\n"
    "done < .env\nvllm serve $W",
    "G=0,1,2; IFS=',' read -ra A <<< \"$G\"; vllm serve ${#A[@]} $(echo $G | tr ',' '\\n' | wc -l)",
    "G=0,1; vllm serve $(awk -F',' '{print NF}' <<< $G) $(echo Ab | tr '[:upper:]' a-z)",
    'G=(0 1 2); V=$(IFS=,; echo "${G[*]}"); export V; vllm serve "${G[@]:1}" ${G[-1]} ${!G[@]}',
    "IFS=$'\\n\\t'; A='a b'; vllm serve $A",
    'declare -A M=([s]=a [l]="b c"); K=l; M[x]=d; vllm serve "${M[$K]}" ${M[x]} ${M[y]:-e}',
    'N=OUTER; S=abcdef; vllm serve "${!N}" ${#S} ${S:1:2} ${S: -2} ${S//[bd]/_} "${S#"a"}"',
    "i=2; ((i += 3)); ((i++)); vllm serve $((8000 + i * 2)) $(( $i / 4 )) $((-7 % 3))",
    "for ((i = 0; i < 3; i++)); do A+=(-$i); done; for j in $(seq 1 2) {3..4}; do A+=($j); done\n"
    'vllm serve "${A[@]}"',
    'set -- --port 1 -x; while [ $# -gt 0 ]; do case "$1" in --port) P=$2; shift 2;; *) R+=$1; '
    "shift;; esac; done; vllm serve $P $R",
    'pick() { if [ -n "$1" ]; then echo "$1"; return; fi; echo b; }\n'
    'vllm serve $(pick a) $(pick "")',
    'on() { [[ "${1,,}" =~ ^(1|true)$ ]]; }; on TRUE && A=1; on no && A=2; vllm serve $A',
    "for m in a b c; do [ $m = b ] && break; done; vllm serve $m",
    'M=$1; if [ -z "$M" ]; then M=d; fi; [ "$2" = --debug ] && M=e; vllm serve $M',
    'main() { vllm serve m "${@:2}"; }; if [[ "${BASH_SOURCE[0]}" == "$0" ]]; then main "$@"; fi',
    "export V=1 && echo a 2>&1 | cat; export V=2 & wait; vllm serve m",
    "[ -d vars ] && A=1; [ -f lib ] && A=2; [ -x vars ] && A=3; vllm serve ${A:-0}",
    "J=$(cat <<EOF\n  {\"a\": \"$OUTER\"}\nEOF\n)\nread -r -d '' K <<'E' || true\n$b\nE\n"
    'vllm serve "$J" "$K"',
    "echo V=new > vars; echo W=2 >> vars; . ./vars; vllm serve $V $W",
    "cat > go.sh <<EOF\nvllm serve '$OUTER' \\$1\nEOF\nbash go.sh a",
    'C="vllm serve m"; C+=" --j \'{\\"a\\": 1}\'"; L=$(date +%s); eval "$C > log$L"',
    'A=(vllm serve "a b"); printf -v C "%q " "${A[@]}"; bash -c "$C 2> log$(date +%s)"',
    'vllm serve "${J:-{\\"a\\": 1\\}}" ${K:-\'{"b": 2}\'} "${L:-"{}"}" "${M:-\'x\'}" ',
    'vllm serve --n={\\"c\\":3}',
    'set -u; E=(); vllm serve ${E[@]+"${E[@]}"} "${E[@]:-}" "a #b" "$OUTER #c" " " lib/*.sh',
    "[ $NONE = a ] && A=1; [ $NONE -gt 0 ] && A=2; [ -t 0 ] && A=3; vllm serve $A",
    "builtin cd lib; vllm serve $(seq -s, 0 3) $(OMP_NUM_THREADS=7 nproc)",
    "G=0,1,2; vllm serve $(echo $G | grep -o , | wc -l) $(echo $G | tr -cd , | wc -c) $((2**15))",
    "vllm serve $(echo a/b/c | awk -F/ '{print $NF}') $(echo a/b | awk -F / '{ print NF }')",
    "cp .env vars; . ./vars; cp .env lib; [ -f lib/.env ] && A=1; vllm serve $W $A",
    "vllm serve $(grep ^W= .env | cut -d= -f2- | head -n 1) $(echo a/b | cut -d '/' -f 2)",
    "if ! { false || [ a = b ]; }; then A=1; fi; ! ((A > 1)) && vllm serve $A 'a ! { b'",
    ". ./absent 2>/dev/null; source absent || A=1; vllm serve $A",
    "if [ a = a ]; then vllm serve m; exit 0; fi; vllm serve never",
    "if [ a = a ]; then exec vllm serve m; fi; vllm serve never",
    "N=$(vllm serve m); n=0; until [ $n -ge 5000 ]; do n=$((n + 1000)); date; done",
    "declare -i P=8000 N=4*1024; P+=1; f() { local -i S=1; }; f; S=1+1; vllm serve $P $N $S",
    "cd absent 2>/dev/null || cd lib; vllm serve m",
    "cd lib || cd /; vllm serve m",
    "vllm serve $(head -n 1 .env) $(cut -d = -f 1 .env) $(awk -F = '{print $3}' .env)",
    "M=a/b.c/d.e; vllm serve ${M#*/} ${M##*/} ${M%.*} ${M%%.*} ${M#x} ${M%%*}",
    "vllm serve {8001..8003} {2..0}",
]


@pytest.fixture
def both(home, monkeypatch):
    """Give a script's launch as Bash makes it, and a function that gives it as we read it."""
    home.write("bin/vllm", SHOW).chmod(0o755)
    home.write("vars", "V='from a file'\n")
    home.write(".env", "# why\nV=1\n\nW=a=b\n")
    home.write("lib/where.sh", 'LIB=$(dirname "${BASH_SOURCE[0]}")\nwhere() { echo $BASH_SOURCE; }')
    monkeypatch.chdir(home.root)
    monkeypatch.setenv("PATH", str(home.root / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("OUTER", "out er")

    def run(script):
        path = home.write("run/serve.sh", script.replace(". lib/", ". $PWD/lib/"))

        def ours():
            (search := Search()).read(str(path))
            (call,) = search.chosen(None)
            require_known(read := [*call.words[1:], call.env.get("V", "unset"), call.directory])
            return read

        before = (home.root / "vars").read_text()
        subprocess.run(
            ["bash", "-c", 'bash "$0" 3>shown <vars', path], check=False, capture_output=True
        )
        home.write("vars", before)
        (home.root / "lib/.env").unlink(missing_ok=True)
        return (home.root / "shown").read_text().split("\0")[:-1], ours

    return run


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.slow
def test_a_script_is_read_as_bash_runs_it(both, script):
    theirs, ours = both(script)
    assert ours() == theirs


GRAMMAR = {
    "N": ["A", "B", "C", "V", "OUTER"],
    "BARE": ["a", "org/m.v1", "--f=1", "x,y", "7", "a\\ b", "a:b", "é", "@", "a#b", "%", "\\$"],
    "EXPANSION": [
        *("$<N>", "${<N>}", "${<N>:-<PART>}", "${<N>-<BARE>}", "${<N>:+<PART>}", "${<N>:=<BARE>}"),
        *("${<N>##*/}", "${<N>%.*}", "${<N>#<BARE>}", "${<N>//a/b}", "${<N>/\\//-}", "${<N>^^}"),
        *("${#<N>}", "${<N>:1:3}", "${L[1]}", "${L[*]}", "${#L[@]}", "$((2 * ${#<N>} - 1))"),
        *("$(echo <WORD>)", "$(pwd)", '$(dirname "/$<N>")', '$(basename "/$<N>")', "`pwd`"),
        *("$(f <WORD>)", '$(cd "$(dirname "$0")/.." && pwd)', "$(printf '%s-' <WORD> <WORD>)"),
        "$( <TEST> && echo y || echo n)",
    ],
    "QUOTED": ["<EXPANSION>", "<EXPANSION>", " ", "a b", '\\"', "'", "{k: 1}", "#", "\\\n", "\n"],
    "PART": ["<BARE>", "<EXPANSION>", '"<QUOTED>"', '"<QUOTED><QUOTED>"', "'$a \"b\"'", "''"],
    "WORD": ["<PART>", "<PART>", "<PART><PART>", '"${L[@]}"', "~/<BARE>"],
    "WORDS": ["<WORD>", "<WORD> <WORDS>", "<WORD> \\\n  <WORDS>"],
    "TEST": [
        *('[ -n "$<N>" ]', '[ -z "${<N>:-}" ]', '[ "$<N>" = "<QUOTED>" ]', "[[ $<N> == *a* ]]"),
        *('[[ "$<N>" != <BARE> && -d lib ]]', "[[ ! -f vars || $<N> =~ ^[0-9]+$ ]]", "false"),
        *('test "${#<N>}" -gt 2', "(( ${#L[@]} > 1 ))", '[ "$<N>" == "$<N>" -o -e absent ]'),
        "cmp -s vars vars",
    ],
    "STEP": [
        *("<N>=<PART>", "<N>=<PART><PART>", "export <N>=<PART>", "<N>+=<PART>", "unset <N>"),
        *("L=(<WORDS>)", "L+=(<WORDS>)", "export <N>", "cd lib/..", "set -a", "g <WORDS>"),
        *("echo <WORDS>", "echo <WORD> 2>&1 | cat | cat", "<N>=<PART> true", ": <WORDS> > log"),
    ],
    "LINE": [
        *("<STEP>", "<STEP>", "<STEP> # it's <BARE>", "<STEP>; <STEP>", "( <STEP> )"),
        *("<TEST> && <STEP>", "<TEST> || { <STEP>; <STEP>; }", "<STEP> && <STEP> || <STEP>"),
        "if <TEST>; then\n<LINE>\nelif ! <TEST>; then <STEP>\nelse\n<LINE>\nfi",
        'case "$<N>" in\n a*|7) <STEP> ;;\n "") <STEP>;;\n *)\n<LINE>\n;;\nesac',
        "for C in <WORDS>; do\n<TEST> && continue\n<LINE>\n<TEST> && break\ndone",
    ],
    "SCRIPT": [
        'f() { local A="<$1>"; echo "$A$B"; }\ng() { <TEST> && return; B=$1; }\n'
        "<LINE>\n<LINE>\n<LINE>\n<LINE>\nvllm serve <WORDS> <WORDS>\n"
    ],
}


def generated(chance, symbol="SCRIPT"):
    first, *rest = chance.choice(GRAMMAR[symbol]).split("<")
    for inner, _, after in (each.partition(">") for each in rest):
        first += (generated(chance, inner) if inner in GRAMMAR else f"<{inner}>") + after
    return first


@pytest.mark.slow
def test_a_generated_script_is_read_as_bash_runs_it_or_is_refused(both):
    compared = 0
    for seed in range(60):
        theirs, ours = both(script := generated(random.Random(seed)))
        try:
            assert ours() == theirs, script
            compared += 1
        except BadInput:
            continue
    assert compared > 40
