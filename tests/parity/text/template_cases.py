"""Templates that each try a few constructs, and the variables that they use."""

from typing import Any

MESSAGES = [
    {"role": "system", "content": "  Be brief.\n"},
    {"role": "user", "content": "Wetter in Köln? 😀"},
    {
        "role": "assistant",
        "content": "<think>\nhm\n</think>\n\nChecking.",
        "tool_calls": [{"function": {"name": "weather", "arguments": {"z": 1, "city": "Köln"}}}],
    },
    {"role": "tool", "content": None},
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'It\'s "<b>" & \\ \n\t\x01\x7f\u00a0\u2028é😀',
            "parameters": {
                "required": [],
                "properties": {},
                "range": [-1.5, 1e16, 1e-5, 2.0, True],
            },
        },
    }
]
VARIABLES: dict[str, Any] = {
    "s": " héllo, wörld-wide web \n",
    "n": [3, 1, 2, 3],
    "d": {"b": 1, "A": [2], "c": None},
    "w": ["b", "A", "a", "C"],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, +1, 1_000, 1e3, 2.5e-7, 0.1 + 0.2, true + 1
7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, 7.5 // 2, -7.5 % 2, 1 ~ 2 * 3 ~ none ~ missing
'ab' * 2, 2 * [1], 'a' * -1, n + [4], (1,) + (2,), (), 'a' "b" + 'c'
1 < 2 <= 2, 3 > 2 > 2, 1 == 1.0, 1 != true, 'a' < 'b', 'é' > 'z', [1, 2] < [1, 3], [1] >= [1, 0]
d == {'c': none, 'A': [2], 'b': 1}, [1] == (1,), missing == missing, missing == none, '1' == 1
'll' in s, 4 not in n, 'b' in d, 1 in missing, not 1 in n, none in [none], '' in '', missing in d
0 or '' or 'x', 1 and [], not none, not not d, (n[0] == 3) != (1 % 2 == 0)
'a' if 0 else 'b' if 0 else 'c', ('a' if false) ~ '', ('a' if false) is defined
'\n\t\\\'"\x41\u00e9\U0001F600\101', "it's", '}}', '%}', {'a': {'b': {}}}, [1, 2,], {1: 2, 1: 3}
messages[0].role, messages[-1]['role'], messages.1.content, n[9] is defined, d.x is defined
none.x is defined, s.x is defined, n['x'] is defined, s[2], s[-3], [[1, 2]].0.1, documents
n[1:], n[:-1], n[::-1], n[::2], n[-9:9], n[3:1], n[3:0:-2], n[none:2], (1, 2)[1:], n[:], n[1::]
s[2:5], s[::-1], s[-4:], s[8:1:-3], ''[1:], messages[1].content[-1], messages[1].content | length
tools, messages, d, "a'b", 'a"b', 'a\'"'
tools | tojson, messages | tojson(indent=2), tools | tojson(indent=4), d | tojson(indent=0)
tools | tojson(ensure_ascii=true), d | tojson(separators=(',', ':'), sort_keys=true)
{1: (2,), none: 3} | tojson, d | tojson(indent='\t'), none | tojson, s | tojson | safe ~ ''
s | trim, '..a.' | trim('.'), none | trim, missing | trim
'\u3000\x1fa' | trim, 'x' + s | trim + 'y'
s | upper, 'ÀB' | lower, s | title, 'éA b' | capitalize, 'ß' | upper, 12 | string, d | string
s | replace('l', 'L'), s | replace('l', '', 1), 'éa' | replace('', '-'), '<\'&">' | e | string ~ ''
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true)
'a\r\nb' | indent('> '), '' | indent(first=true)
missing | default('x'), none | default('x'), '' | d('x', true)
missing | default, 0 | default(1, boolean=true)
'12' | int, ' 1.9' | int, 'x' | int, 'x' | int(7)
-2.7 | int, none | int, '1e2' | float, 'x' | float
-3 | abs, 2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil')
2.9 | round(method='floor'), 3 | round
'%s=%d%% %r' % ('a', 1, 'b'), '%s' % n, '%s-%s' | format(1, 2)
'{} {{}} {x}'.format(1, x=n), '{1}{0}'.format(1, 2)
n | length, d | count, missing | length, n | first
n | last, [] | first is defined, 'éa' | first, d | first
n | join(', '), n | join, messages | join('|', attribute='role')
'aé' | list, d | list, missing | list
n | reverse | list, 'aé' | reverse, n | sort, w | sort
w | sort(true), w | sort(case_sensitive=true)
messages | sort(attribute='role') | map(attribute='role') | list
n | unique | list, w | unique | list
n | min, n | max, w | max, w | min, n | sum
[d, d] | sum(attribute='b'), d | items | list, missing | items | list
d | dictsort, d | dictsort(true)
{'a': 2, 'b': 1} | dictsort(by='value'), d | dictsort(reverse=true)
n | select('odd') | list, n | reject('eq', 3) | list
[0, 1, ''] | select | list, n | select('>', 1) | list
messages | selectattr('role', 'equalto', 'user') | list, messages | rejectattr('content') | list
messages | selectattr('tool_calls', 'undefined') | list | length, none | selectattr('a') | list
messages | rejectattr('role', 'in', ['user', 'tool']) | list | length, 1 if [] | select else 2
tools | map(attribute='function.name') | list
w | map('upper') | join, w | map('replace', 'a', 'x') | list
messages | map(attribute='name', default='-') | list, [n] | map(attribute='1') | list
s is string, d is mapping, n is mapping, s is iterable
none is iterable, missing is iterable, d is sequence
none is none, missing is none, missing is undefined
s is not defined, not s is defined, range is callable
true is boolean, 1 is true, false is false, true is number
true is integer, 1.0 is float, 1 is sameas true
3 is odd, 3 is even, 9 is divisibleby 3, 9 is divisibleby(2)
1 is in n, 1 is lt 2, 'a' is lower, 'a1' is upper
s.strip(), s.lstrip(), s.rstrip('\n b'), 'éaé'.strip('é')
s.upper(), s.title(), 'aB'.capitalize(), 'É'.lower()
s.split(), s.split(','), s.split(' ', 2), s.split(none, 1)
''.split(), ''.split(','), s.split(maxsplit=0)
s.rsplit(' ', 2), s.rsplit(none, 1), 'aaa'.rsplit('aa')
'a\r\nb\n\nc\n'.splitlines(), 'a\nb'.splitlines(true)
s.startswith(' h'), s.endswith(('x', '\n'))
s.startswith('é', 2), s.removeprefix(' h'), s.removesuffix('x')
s.find('w'), s.find('w', 9), s.rfind('w'), s.find('?')
s.count('l'), s.replace('w', 'vv', 2), '-'.join(w)
'12'.isdigit(), ''.isdigit(), ' \n'.isspace(), n.count(3), n.index(2), 'a b'.split()[-1].upper()
messages[2].content.split('</think>')[0].rstrip('\n').split('<think>')[-1].lstrip('\n')
d.get('b'), d.get('x'), d.get('x', 1), d.get('c', 1)
d.keys() | list, d.values() | list, d.items() | list
range(3) | list, range(1, 3) | list, range(3, -1, -2) | list
dict(a=1), dict(d, b=2), dict([('a', 1)])
range(*[1, 3]) | list, dict(d, **{'b': 5}), s.split(*' ', **{'maxsplit': 1})
(d | tojson)[:-1] ~ '}', messages[1] == (messages | list)[-3], s != false, not n | length == 1
'tool_calls' in messages[2], s.content is defined, 'x' + w | reject('equalto', 'a') | join(', ')
d | tojson | safe if d is mapping or (d is sequence and d is not string) else d | string
strftime_now is defined, strftime_now('%d %b %Y') | length
strftime_now('%Y')[:2], add_generation_prompt
""".strip().splitlines()

STATEMENTS = [
    "{{ missing }}|{{ none }}|{{ 1.0 }}|{{ true }}|{{ s }}|{ } {",
    "{% for x in n %}{% if x == 1 %}a{% elif x == 2 %}b{% else %}c{% endif %}{% endfor %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(7, 8) }}{% endfor %}",
    "{% for x in n if x != 3 %}{{ x, loop.index, loop.last }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in missing %}c{% endfor %}",
    "{% for x in n %}{% break %}{% else %}a{% endfor %}{% for x in n %}{% else %}b{% endfor %}",
    "{% for x in n %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}"
    "{% if x == 2 %}{% break %}{% endif %}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
    "{% for a, (b, c) in [[1, 'xé']] %}{{ c, b, a }}{% endfor %}",
    "{% for a in n %}{% for b in 'xy' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set a = 0 %}{% for x in n %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% if true %}{% set messages = messages[1:] %}{% endif %}{{ messages | length }}",
    "{% for k, v in d.items() if k != 'c' %}{{ k }}{{ ',' if not loop.last }}{% endfor %}",
    "{% set ns = namespace() %}{% set ns.i = 0 %}{% if not t is defined %}{% set t = none %}"
    "{% endif %}{% for m in messages[::-1] %}{% set m = m.role %}{{ m, ns.i, t }}{% endfor %}",
    "{% set a, b = 1, 2 %}{% set c = b, a %}{{ c }}",
    "{% set ns = namespace(a=0) %}{% for x in n %}{% set ns.a = ns.a + x %}{% set ns.b = x %}"
    "{% endfor %}{{ ns.a, ns.b, ns.c is defined }}",
    "{% set a %} x{% set b = 1 %}{{ b }} {% endset %}[{{ a }}{{ b }}]"
    "{% set c | trim | upper %} y {% endset %}[{{ c }}]",
    "{% filter upper | replace('A', 'b') %}a{{ s }}{% endfilter %}",
    "a{% generation %}{% set b = 1 %}{{ b }}{% endgeneration %}{{ b }}",
    "{% macro f(a, b=a * 2, c=none) %}[{{ a, b, c }}]{% endmacro %}"
    "{{ f(1) }}{{ f(1, c=3) }}{{ f(b=none, a=2) | length }}{{ f(1, missing) }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(30) }}",
    "{% macro f() %}{{ late }}{{ x }}{% set late = 2 %}{% endmacro %}{% set late = 1 %}"
    "{% for x in n %}{{ f() }}{% endfor %}{{ late }}",
    "{% for x in n %}{% macro f() %}{{ x }}{% endmacro %}{{ f() }}{% endfor %}",
    "{% if false %}{{ 1 | unheard_of }}{% endif %}ok",
    "{% raw %}\n {{ a }} {% b %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "a\r\nb\rc{{ 'd\r\n' }}\n\n",
]

# Jinja2 refuses each of these too.
FAILURES = [
    "{{ raise_exception('no') }}",
    "{{ missing.x }}",
    "{{ missing() }}",
    "{{ missing | tojson }}",
    "{{ 'a' + missing }}",
    "{{ 'a' + none }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + n }}",
    "{{ 1 < 'a' }}",
    "{{ 1 in none }}",
    "{{ 1 in s }}",
    "{{ 1 // 0 }}",
    "{{ none | length }}",
    "{{ none.strip() }}",
    "{{ n.append(1) }}",
    "{{ s.split('') }}",
    "{{ n[::0] }}",
    "{{ range(100001) }}",
    "{{ s | items | list }}",
    "{% for x in none %}{% endfor %}",
    "{% for a, b in [n] %}{% endfor %}",
    "{% set d.x = 1 %}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "{% break %}",
    "{% if 1 %}",
    "{% endif %}",
    "{{ 1 + }}",
    "{{ 'a }}",
    "{{ (1 }}",
    "{# a",
]
