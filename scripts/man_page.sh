#!/usr/bin/env bash
# Writes the man page from the program's own help, so that the two cannot differ. Usage: man_page.sh PROGRAM
set -euo pipefail
program=$1

escaped() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^[.']/\\\\\&&/"
}

# The first word of each usage line in the overview: a command, or the first operand of the course's form.
commands() {
    "$program" --help | awk '/^      [A-Z]/ { print word } { word = $2 }'
}

describe() {
    "$program" "$1" --help | escaped | awk '
        /^Usage: /   { sub(/^Usage: /, ""); print ".SS \"" $0 "\""; next }
        /^Examples:/ { part = "examples"; print ".PP\nExamples:\n.PP\n.EX"; next }
        /^[A-Z].*:$/ { part = "options"; print ".PP\n" $0; next }
        /^$/         { next }
        part == "options" {
            match($0, /\\-\\-[^ ]+ [^ ]*/)
            end = RSTART + RLENGTH
            help = substr($0, end)
            sub(/^ +/, "", help)
            print ".TP\n\\fB" substr($0, 3, end - 3) "\\fR\n\\&" help
            next
        }
        { print }
        END { print ".EE" }'
}

version=$("$program" --version | sed -n 1p)
cat <<END
.TH FACEGEN 1 "" "$version" "User Commands"
.SH NAME
facegen \\- sample images in bulk from a DCGAN\\-style generator
.SH SYNOPSIS
.nf
$("$program" --help | sed -n '/^Usage:/,/^$/s/^  facegen/facegen/p' | escaped)
.fi
.SH DESCRIPTION
$("$program" --help | sed -n 1p | escaped)
Every command runs alone, under
.BR mpirun (1),
or under
.BR "srun \\-\\-mpi=pmix" .
Results go to standard output; progress and errors go to standard error.
.SH COMMANDS
END
for command in $(commands); do
    describe "$command"
done
cat <<END
.SH EXIT STATUS
$("$program" --help | sed -n '/^Exit status: /,$p' | sed 's/^Exit status: //' | escaped)
.SH FILES
.TP
.I PREFIX/share/facegen/
The bundled network, its card, sample latents and Slurm scripts.
.TP
.I PREFIX/share/doc/facegen/
The manual: formats, your own model, clusters and the library.
.SH SEE ALSO
.BR mpirun (1),
.BR sbatch (1),
.BR srun (1)
END
