#include "import/onnx/nodes.h"

#include "import/onnx/operators/operators.h"

#include <stdlib.h>

enum {
    MAX_NODES_RUN = 1 << 18,
    MAX_CHECKED_SIZE = 1 << 16,
    MAX_LISTED = 12, /* unsupported operators in one message */
};

/* A graph, a branch or a call of a function, while it runs. */
typedef struct frame {
    const fg_scope *scope;
    int depth;
    const struct frame *caller; /* of the function that this is, or is a branch in */
    fg_wire call, function;     /* the node that called that function, and the function */
} frame;

static void name_node(fg_error *error, size_t index, fg_wire node) {
    fg_wire name = fg_wire_field(node, FG_NODE_NAME).bytes;
    name = name.size ? name : fg_wire_field(node, FG_NODE_OUTPUT).bytes;
    fg_error_prefix(error, "node %zu '%.*s' (%.*s)", index, FG_WIRE_TEXT(name),
                    FG_WIRE_TEXT(fg_wire_field(node, FG_NODE_OPERATOR).bytes));
}

static const fg_operator *operator_of(fg_wire node) {
    return fg_operator_named(fg_wire_field(node, FG_NODE_DOMAIN).bytes,
                             fg_wire_field(node, FG_NODE_OPERATOR).bytes);
}

static bool is_branch(fg_wire node) {
    return fg_is_standard_domain(fg_wire_field(node, FG_NODE_DOMAIN).bytes) &&
           fg_wire_is(fg_wire_field(node, FG_NODE_OPERATOR).bytes, "If");
}

typedef struct {
    fg_import *import;
    int count, visits;
    struct {
        fg_wire domain, name;
        size_t first; /* the node of the main graph that has it, or that calls what has it */
        int uses;
    } operators[MAX_LISTED + 1];
} unsupported_list;

/* Branches are not searched, since one of them never runs. */
static void list_unsupported(unsupported_list *list, fg_wire node, size_t index, int depth) {
    if (operator_of(node) || is_branch(node) || ++list->visits > MAX_NODES_RUN)
        return;
    fg_wire function = fg_node_function(list->import->file, node);
    bool is_local = function.size > 0;
    for (fg_field inner; depth < FG_MAX_NESTING && fg_wire_next(&function, FG_FUNCTION_FIELD_NODE, &inner);)
        list_unsupported(list, inner.bytes, index, depth + 1);
    if (is_local)
        return;
    fg_wire domain = fg_wire_field(node, FG_NODE_DOMAIN).bytes,
            name = fg_wire_field(node, FG_NODE_OPERATOR).bytes;
    int at = 0;
    while (
        at < list->count && at < MAX_LISTED &&
        !(fg_wire_same(list->operators[at].domain, domain) && fg_wire_same(list->operators[at].name, name)))
        at++;
    if (at == list->count) {
        list->operators[list->count].domain = domain;
        list->operators[list->count].name = name;
        list->operators[list->count++].first = index;
    }
    list->operators[at].uses++;
}

/* What to do about unsupported operators. */
static const char *advice(const unsupported_list *list) {

    for (int i = 0; i < FG_MIN(list->count, MAX_LISTED); i++) {
        fg_wire domain = list->operators[i].domain;
        if (fg_wire_is(domain, "com.microsoft") || fg_wire_is(domain, "com.microsoft.nchwc") ||
            fg_wire_is(domain, "com.ms.internal.nhwc"))
            return "ONNX Runtime has optimised this file for itself, so use the file from before that";
    }
    return "docs/your-model.md lists those that facegen runs";
}

void fg_check_operators(fg_import *import, const fg_scope *scope) {
    unsupported_list list = {.import = import};
    for (size_t i = 0; i < scope->node_count; i++)
        if (scope->nodes[i]->is_needed)
            list_unsupported(&list, scope->nodes[i]->message, scope->nodes[i]->index, 0);
    char text[768] = "";
    for (int i = 0; i < FG_MIN(list.count, MAX_LISTED); i++) {
        size_t used = strlen(text);
        char others[32] = "";
        if (list.operators[i].uses > 1)
            snprintf(others, sizeof others, " and %d more", list.operators[i].uses - 1);
        snprintf(text + used, sizeof text - used, "%s%.*s%s%.*s (node %zu%s)", i ? ", " : "",
                 FG_WIRE_TEXT(list.operators[i].domain), list.operators[i].domain.size ? "." : "",
                 FG_WIRE_TEXT(list.operators[i].name), list.operators[i].first, others);
    }
    if (list.count > 0)
        fg_tracer_refuse(&import->tracer, "unsupported operator%s: %s%s; %s", list.count > 1 ? "s" : "", text,
                         list.count > MAX_LISTED ? " and others" : "", advice(&list));
}

const fg_traced *fg_symbol_value(fg_import *import, fg_symbol *symbol) {
    if (symbol && !symbol->value && symbol->initializer.size &&
        (symbol->value = fg_storage_allocate(&import->storage, 1, sizeof(fg_traced))))
        symbol->value->tensor = fg_storage_tensor(&import->storage, symbol->initializer);
    return symbol ? symbol->value : NULL;
}

static fg_wire attribute_named(fg_wire message, uint64_t field, fg_wire name) {
    for (fg_field attribute; fg_wire_next(&message, field, &attribute);)
        if (fg_wire_same(fg_wire_field(attribute.bytes, FG_ATTRIBUTE_NAME).bytes, name))
            return attribute.bytes;
    return (fg_wire){0};
}

/* An attribute in a function may stand for one of the call's, or else for the function's default. */
static fg_wire resolve_attribute(const frame *in, fg_wire attribute) {
    fg_wire reference = fg_wire_field(attribute, FG_ATTRIBUTE_REFERENCE).bytes;
    if (!reference.size)
        return attribute;
    if (!in->caller)
        return (fg_wire){0};
    fg_wire given = resolve_attribute(in->caller, attribute_named(in->call, FG_NODE_ATTRIBUTE, reference));
    return given.size ? given : attribute_named(in->function, FG_FUNCTION_FIELD_DEFAULT, reference);
}

static bool understands(const fg_operator *entry, fg_wire name) {
    for (const char *word = entry->attributes; word && *word; word = strchr(word, ' ') + 1)
        if (fg_wire_same(name, (fg_wire){(const uint8_t *)word, strcspn(word, " ")}))
            return true;
    for (size_t i = 0; i < FG_LENGTH(entry->parameters); i++)
        if (entry->parameters[i].name && fg_wire_is(name, entry->parameters[i].name))
            return true;
    return false;
}

static void take_attributes(fg_call *call, const frame *in, fg_wire node) {
    for (fg_field field; fg_wire_next(&node, FG_NODE_ATTRIBUTE, &field) && !fg_tracer_failed(call->tracer);) {
        fg_wire name = fg_wire_field(field.bytes, FG_ATTRIBUTE_NAME).bytes,
                message = resolve_attribute(in, field.bytes);
        if (call->attribute_count == FG_MAX_ATTRIBUTES)
            FG_REFUSE(call, "more than the limit of %d attributes", FG_MAX_ATTRIBUTES);
        else if (!understands(call->entry, name))
            FG_REFUSE(call, "attribute %.*s is unsupported", FG_WIRE_TEXT(name));
        else if (message.size) {
            call->attributes[call->attribute_count].name = name;
            call->attributes[call->attribute_count].message = message;
            call->attributes[call->attribute_count++].numbers =
                fg_attribute_numbers(&call->import->storage, message);
        }
    }
}

static void take_inputs(fg_call *call, const frame *in, fg_wire node) {
    for (fg_field name; fg_wire_next(&node, FG_NODE_INPUT, &name) && !fg_tracer_failed(call->tracer);) {
        if (call->input_count == FG_MAX_NODE_INPUTS) {
            FG_REFUSE(call, "more than the limit of %d inputs", FG_MAX_NODE_INPUTS);
            return;
        }
        fg_symbol *symbol = fg_scope_find(in->scope, name.bytes);
        call->inputs[call->input_count++] = fg_symbol_value(call->import, symbol);
        /* A function's input that its call left out has a symbol and no value. */
        if (name.bytes.size && !(symbol && (symbol->value || in->caller)))
            FG_REFUSE(call, "it is no initializer, input or earlier node's output");
        if (fg_tracer_failed(call->tracer))
            fg_error_prefix(call->tracer->builder.error, "input '%.*s'", FG_WIRE_TEXT(name.bytes));
    }
}

/* Names the node that reads NaN or infinity. Large weights are left to the check of the finished network, so
 * that they are not read twice. */
static void check_finite(fg_call *call, int index) {
    const fg_tensor *tensor = &call->inputs[index]->tensor;
    int64_t first, last;
    fg_access_bounds(&tensor->view.access, &first, &last);
    fg_array values = fg_builder_array(&call->tracer->builder, tensor->view.start);
    if (last - first >= FG_MIN(fg_tensor_size(tensor), MAX_CHECKED_SIZE))
        return;
    for (int64_t i = first; i <= last; i++)
        if (!isfinite(fg_array_at(values, i))) {
            FG_REFUSE(call, "value %lld of input %d is %g (expected a finite number)", (long long)(i - first),
                      index, fg_array_at(values, i));
            return;
        }
}

static void check_inputs(fg_call *call) {
    const fg_operator *entry = call->entry;
    bool takes_sequence = entry->function == fg_onnx_sequence_at || entry->function == fg_onnx_identity,
         constant = true;
    bool takes_all = entry->variable == ~0u && entry->function != fg_onnx_attention;
    for (int i = 0; i < FG_MAX(call->input_count, entry->required); i++) {
        const fg_traced *input = call->inputs[i];
        if (!input && (i < entry->required || takes_all))
            FG_REFUSE(call, "input %d is missing", i);
        if (input && input->items && !(takes_sequence && i == 0))
            FG_REFUSE(call, "input %d is a sequence (expected a tensor)", i);
        if (input && !fg_tensor_is_constant(call->tracer, &input->tensor)) {
            constant = false;
            if (!(entry->variable >> FG_MIN(i, 31) & 1))
                FG_REFUSE(call, "input %d depends on the model's inputs (expected a constant)", i);
        }
    }
    for (int i = 0; entry->finite && !constant && i < call->input_count && !fg_tracer_failed(call->tracer);
         i++)
        if (call->inputs[i] && fg_tensor_is_constant(call->tracer, &call->inputs[i]->tensor))
            check_finite(call, i);
}

static void run_operator(fg_call *call, const frame *in, fg_wire node) {
    take_attributes(call, in, node);
    check_inputs(call);
    if (fg_tracer_failed(call->tracer))
        return;
    call->batch = call->inputs[0] ? call->inputs[0]->batch : (fg_batch_axis){0};
    if (call->entry->broadcasts)
        fg_call_align(call, call->input_count, call->inputs);
    fg_tensor result = fg_tracer_failed(call->tracer) ? (fg_tensor){0} : call->entry->function(call);
    if (call->outputs_set == 0)
        call->outputs[0] = (fg_traced){.tensor = result, .batch = call->batch};
    call->output_count = FG_MAX(call->outputs_set, 1);
    for (fg_traced *output = call->outputs; output < call->outputs + call->output_count; output++)
        if (!output->batch.inner || fg_tensor_is_constant(call->tracer, &output->tensor))
            output->batch = (fg_batch_axis){0};
}

static void run_body(fg_import *import, const frame *in);

/* Runs a function with the call's inputs, or a branch within the caller's scope. */
static void run_inner(fg_call *call, frame inner, fg_wire body, bool is_function) {
    fg_scope scope = {.outer = is_function ? NULL : inner.scope};
    fg_field name;
    if (++inner.depth > FG_MAX_NESTING)
        FG_REFUSE(call, "functions and branches nest deeper than the limit of %d", FG_MAX_NESTING);
    fg_scope_open(&scope, &call->import->storage, body, is_function);
    inner.scope = &scope;
    fg_wire rest = is_function ? body : (fg_wire){0};
    for (int i = 0; i < call->input_count && fg_wire_next(&rest, FG_FUNCTION_FIELD_INPUT, &name); i++) {
        fg_symbol *symbol = fg_scope_find(&scope, name.bytes);
        if (symbol)
            symbol->value = (fg_traced *)call->inputs[i];
    }
    run_body(call->import, &inner);
    for (int i = 0; i < call->output_count && !fg_tracer_failed(call->tracer); i++) {
        const fg_traced *value = NULL;
        if (fg_wire_next(&body, is_function ? FG_FUNCTION_FIELD_OUTPUT : FG_GRAPH_OUTPUT, &name))
            value = fg_symbol_value(
                call->import,
                fg_scope_find(&scope,
                              is_function ? name.bytes : fg_wire_field(name.bytes, FG_VALUE_NAME).bytes));
        if (value)
            call->outputs[i] = *value;
        else
            FG_REFUSE(call, "nothing makes its output %d", i);
    }
}

static void run_branch(fg_call *call, const frame *in, fg_wire node) {
    const fg_tensor *condition = fg_call_tensor(call, 0, "");
    if (!condition || !fg_tensor_is_constant(call->tracer, condition)) {
        FG_REFUSE(call, "its condition depends on the model's inputs (expected a constant)");
        return;
    }
    const char *name = fg_tensor_at(call->tracer, condition, 0) != 0 ? "then_branch" : "else_branch";
    fg_wire branch = attribute_named(node, FG_NODE_ATTRIBUTE, (fg_wire){(const uint8_t *)name, strlen(name)});
    run_inner(call, *in, fg_wire_field(branch, FG_ATTRIBUTE_GRAPH).bytes, false);
}

static void run_node(fg_call *call, const frame *in, fg_wire node) {
    fg_import *import = call->import;
    fg_field name;
    fg_wire rest = node;
    for (int count = 1; fg_wire_next(&rest, FG_NODE_OUTPUT, &name); count++)
        if (name.bytes.size || count == 1)
            call->output_count = count;
    if (call->output_count > FG_MAX_NODE_INPUTS || ++import->node_count > MAX_NODES_RUN)
        FG_REFUSE(call, "more than the limit of %d outputs, or of %d nodes in all", FG_MAX_NODE_INPUTS,
                  MAX_NODES_RUN);
    call->outputs = fg_storage_allocate(&import->storage, (size_t)call->output_count, sizeof(fg_traced));
    take_inputs(call, in, node);
    if (fg_tracer_failed(call->tracer))
        return;
    fg_wire function =
        (call->entry = operator_of(node)) ? (fg_wire){0} : fg_node_function(import->file, node);
    if (call->entry)
        run_operator(call, in, node);
    else if (is_branch(node))
        run_branch(call, in, node);
    else if (function.size)
        run_inner(call, (frame){.depth = in->depth, .caller = in, .call = node, .function = function},
                  function, true);
    else
        FG_REFUSE(call, "the operator is unsupported; docs/your-model.md lists those that facegen runs");
    for (int i = 0; fg_wire_next(&node, FG_NODE_OUTPUT, &name); i++) {
        fg_symbol *symbol = fg_scope_find(in->scope, name.bytes);
        bool is_made = i < call->output_count && !call->outputs[i].is_left_out;
        if (symbol && is_made)
            symbol->value = &call->outputs[i];
        else if (symbol && symbol->needed)
            FG_REFUSE(call, "its output %d is used (expected only the first)", i);
    }
}

static void run_body(fg_import *import, const frame *in) {
    fg_call *call = fg_builder_allocate(&import->tracer.builder, 1, sizeof *call);
    for (size_t i = 0; i < in->scope->node_count && !fg_tracer_failed(&import->tracer); i++) {
        const fg_scope_node *node = in->scope->nodes[i];
        if (in->depth == 0 && !node->is_needed)
            continue;
        *call = (fg_call){.import = import, .tracer = &import->tracer};
        run_node(call, in, node->message);
        if (fg_tracer_failed(&import->tracer))
            name_node(import->tracer.builder.error, node->index, node->message);
    }
    free(call);
}

void fg_run_nodes(fg_import *import, const fg_scope *scope) {
    run_body(import, &(frame){.scope = scope});
}
