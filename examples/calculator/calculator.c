/* A plugin in one file of C: an MCP server that reads and writes one JSON message a line.
 *
 *     cc -o calculator calculator.c -lm
 *
 * Then type `/plugin load examples/calculator` in `andy`.
 */
#define _POSIX_C_SOURCE 200809L /* getline */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEPTH 200
#define SPACE " \t\r\n"

static const char GREETING[] =
    "{\"protocolVersion\":\"2025-06-18\",\"capabilities\":{\"tools\":{}},"
    "\"serverInfo\":{\"name\":\"calculator\",\"version\":\"1.0\"}}";

static const char TOOLS[] =
    "{\"tools\":[{\"name\":\"calculate\","
    "\"description\":\"Work out an expression of numbers, + - * / % ^ and brackets, "
    "to 15 digits.\","
    "\"inputSchema\":{\"type\":\"object\",\"properties\":{\"expression\":{\"type\":\"string\"}},"
    "\"required\":[\"expression\"]},"
    "\"annotations\":{\"readOnlyHint\":true}}]}";

/* JSON. A value is a pointer to its first character in the line, or NULL if it is absent. */

static const char *end_of(const char *at) {
    int depth = 0;
    if (!*at || !strchr("\"{[", *at)) return at + strcspn(at, ",}]" SPACE);
    do {
        if (*at == '"') {
            for (at++; *at && *at != '"'; at++)
                if (*at == '\\' && at[1]) at++;
        } else if (*at == '{' || *at == '[') {
            depth++;
        } else if (*at == '}' || *at == ']') {
            depth--;
        }
    } while (*at && *++at && depth > 0);
    return at;
}

static int is(const char *value, const char *text) {
    size_t length = strlen(text);
    return value && *value == '"' && !strncmp(value + 1, text, length) && value[length + 1] == '"';
}

static const char *member(const char *object, const char *name) {
    if (!object || *object != '{') return NULL;
    for (const char *at = object + 1; *(at += strspn(at, "," SPACE)) == '"'; at = end_of(at)) {
        const char *key = at;
        at = end_of(key);
        at += strspn(at, ":" SPACE);
        if (is(key, name)) return at;
    }
    return NULL;
}

/* Arithmetic, by recursive descent over the inside of a JSON string. */

typedef struct {
    const char *at, *error;
    int depth;
} Parser;

static double sum(Parser *p);

static double fail(Parser *p, const char *error) {
    if (!p->error) p->error = error;
    return 0;
}

/* Takes the next character if it is one of `these`. Returns it, or else 0. */
static char take(Parser *p, const char *these) {
    while (*p->at == ' ' || (*p->at == '\\' && p->at[1] && strchr("nrt", p->at[1])))
        p->at += *p->at == ' ' ? 1 : 2;
    return !p->error && *p->at && strchr(these, *p->at) ? *p->at++ : 0;
}

static double operand(Parser *p) {
    if (take(p, "(")) {
        double value = sum(p);
        return take(p, ")") ? value : fail(p, "A bracket is not closed.");
    }
    char *end;
    double value = strtod(p->at, &end);
    /* strtod also reads `inf` and hexadecimal, which would make 0x10 look like a product. */
    if (end == p->at || end > p->at + strspn(p->at, "0123456789.eE+-"))
        return fail(p, "A number is missing.");
    p->at = end;
    return value;
}

static double power(Parser *p) {
    if (++p->depth > MAX_DEPTH) return fail(p, "It is nested too deeply.");
    char sign = take(p, "+-");
    double value = sign ? power(p) : operand(p);
    if (!sign && take(p, "^")) value = pow(value, power(p));
    p->depth--;
    return sign == '-' ? -value : value;
}

static double product(Parser *p) {
    double value = power(p);
    for (char op; (op = take(p, "*/%"));) {
        double right = power(p);
        if (op != '*' && right == 0) return fail(p, "It divides by zero.");
        value = op == '*' ? value * right : op == '/' ? value / right : fmod(value, right);
    }
    return value;
}

static double sum(Parser *p) {
    double value = product(p);
    for (char op; (op = take(p, "+-"));) value += op == '+' ? product(p) : -product(p);
    return value;
}

/* MCP. */

static void calculate(const char *expression) {
    Parser p = {expression + 1, NULL, 0};
    double value = sum(&p);
    if (!take(&p, "\"")) fail(&p, "Use only numbers, + - * / % ^ and brackets.");
    if (!isfinite(value)) fail(&p, "The result is too large, or not a real number.");
    printf("\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"");
    if (p.error) printf("%s", p.error);
    else printf("%.15g", value + 0.0); /* adding zero turns -0 into 0 */
    printf("\"}],\"isError\":%s}", p.error ? "true" : "false");
}

static void answer(const char *method, const char *params) {
    const char *expression = member(member(params, "arguments"), "expression");
    if (is(method, "initialize")) printf("\"result\":%s", GREETING);
    else if (is(method, "ping")) printf("\"result\":{}");
    else if (is(method, "tools/list")) printf("\"result\":%s", TOOLS);
    else if (!is(method, "tools/call"))
        printf("\"error\":{\"code\":-32601,\"message\":\"There is no such method.\"}");
    else if (!is(member(params, "name"), "calculate") || !expression || *expression != '"')
        printf("\"error\":{\"code\":-32602,\"message\":\"Call calculate with an expression.\"}");
    else calculate(expression);
}

int main(void) {
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, stdin) > 0) { /* unloading closes the input */
        const char *message = line + strspn(line, SPACE);
        const char *id = member(message, "id"), *method = member(message, "method");
        if (!id || !method) continue; /* only a request is answered */
        printf("{\"jsonrpc\":\"2.0\",\"id\":%.*s,", (int)(end_of(id) - id), id);
        answer(method, member(message, "params"));
        puts("}");
        fflush(stdout);
    }
    free(line);
    return 0;
}
