"""Ways to define a handler or a value in `__main__`.

Each defines `handler(item)`, and may set `item` and `check(output)`. By default the check is that
the output equals, and has the type of, what the same call gives in the script itself.
"""

CASES = {
    "lambda": "handler = lambda item: item + 1",
    "closure": """
        def make(n):
            def add(item): return item + n
            return add
        handler = make(3)
    """,
    "closure with nonlocal": """
        def handler(item):
            total = 0
            def add():
                nonlocal total
                total += item
            add(); add()
            return total
    """,
    "partial": "import functools\ndef power(a, b): return a ** b\nhandler = functools.partial(power, b=3)",
    "defaults": "LIMIT = 4\ndef handler(item, a=LIMIT, *, b=[1]): return item, a, b",
    "recursion": "def handler(n): return 1 if n < 2 else n * handler(n - 1)",
    "mutual recursion": """
        def even(n): return n == 0 or odd(n - 1)
        def odd(n): return n != 0 and even(n - 1)
        handler = even
    """,
    "global defined later": "def handler(item): return item * LATER\nLATER = 5",
    "global in a comprehension": "K = 2\ndef handler(item): return [{n: K for n in range(m)} for m in range(item)]",
    "globals are shared": """
        count = 0
        def bump():
            global count
            count = 9
        def handler(item):
            bump()
            return count
    """,
    "function attribute": "def handler(item): return handler.factor * item\nhandler.factor = 6",
    "decorator": """
        import functools
        def twice(f):
            @functools.wraps(f)
            def wrapper(*a): return f(f(*a))
            return wrapper
        @twice
        def handler(item): return item * 3
    """,
    "lru_cache": """
        import functools
        @functools.lru_cache(maxsize=None)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        def handler(item): return fib(item * 30)
    """,
    "cached handler": "import functools\n@functools.cache\ndef handler(item): return -item",
    "cached_property": """
        import functools
        class Box:
            @functools.cached_property
            def size(self): return 7
        def handler(item): return Box().size
    """,
    "singledispatch": """
        import functools
        class Mine: pass
        @functools.singledispatch
        def kind(x): return "other"
        @kind.register
        def _(x: Mine): return "mine"
        def handler(item): return kind(item), kind(Mine())
    """,
    "contextmanager": """
        import contextlib
        @contextlib.contextmanager
        def five(): yield 5
        def handler(item):
            with five() as n: return n
    """,
    "generator helper": "def upto(n): yield from range(n)\ndef handler(item): return list(upto(item))",
    "async def": """
        import asyncio
        async def half(n): return n / 2
        async def handler(item): return await half(item)
        check = lambda output: output == 1
    """,
    "submodule": "import xml.etree.ElementTree\ndef handler(item): return xml.etree.ElementTree.fromstring('<a/>').tag",
    "aliased import": "import os.path as p\nfrom math import sqrt as root\ndef handler(item): return p.join('a', str(root(item)))",
    "import inside": "def handler(item):\n    import fractions\n    return fractions.Fraction(1, item)",
    "compiled regex": "import re\nWORD = re.compile(r'\\w+')\ndef handler(item): return WORD.findall('a b')",
    "lock": """
        import threading
        LOCK, AGAIN, LOCAL = threading.Lock(), threading.RLock(), threading.local()
        def handler(item):
            with LOCK, AGAIN, AGAIN: return hasattr(LOCAL, "x")
    """,
    "logger": "import logging\nlog = logging.getLogger('mine')\ndef handler(item): return log.name",
    "stderr as a default": "import sys\ndef handler(item, to=sys.stderr): return to is sys.stderr",
    "environ": "from os import environ\nimport os\ndef handler(item): return environ is os.environ",
    "struct": "import struct\nPAIR = struct.Struct('<HH')\ndef handler(item): return PAIR.pack(item, 1)",
    "__file__": "def handler(item): return __name__, __file__.endswith('.py')",
    "exec": "exec('def handler(item): return item * 11')",
    "bound method": "class Tool:\n    n = 4\n    def use(self, item): return item * self.n\nhandler = Tool().use",
    "classmethod": "class Tool:\n    @classmethod\n    def use(cls, item): return cls.__name__\nhandler = Tool.use",
    "staticmethod": "class Tool:\n    @staticmethod\n    def use(item): return item\nhandler = Tool.use",
    "callable instance": "class Tool:\n    def __call__(self, item): return type(self)\nhandler = Tool()",
    "operator": "import operator\nhandler = operator.methodcaller('bit_length')",
    "numpy ufunc": "import numpy\nhandler = numpy.sqrt",
    "super and property": """
        class Base:
            @property
            def n(self): return 1
        class Child(Base):
            @property
            def n(self): return super().n + 1
        def handler(item): return Child().n
    """,
    "abstract base": """
        import abc
        class Shape(abc.ABC):
            @abc.abstractmethod
            def area(self): ...
        class Dot(Shape):
            def area(self): return 0
        def handler(item): return Dot()
        check = lambda output: isinstance(output, Shape) and output.area() == 0
    """,
    "metaclass": """
        class Meta(type):
            def hello(cls): return cls.__name__
        class Thing(metaclass=Meta): pass
        def handler(item): return Thing.hello(), Thing, Meta
    """,
    "metaclass registry": """
        MODELS = []
        class Meta(type):
            def __new__(meta, name, bases, body):
                MODELS.append(name)
                return super().__new__(meta, name, bases, {**body, "table": body["TABLE"].lower()})
        class User(metaclass=Meta):
            TABLE = "USERS"
        def handler(item): return User.table, MODELS
    """,
    "context variable": """
        import contextvars
        DEPTH = contextvars.ContextVar("depth", default=3)
        def handler(item): return DEPTH.get()
    """,
    "built-in descriptor": """
        FROM_KEYS = vars(dict)["fromkeys"]
        def handler(item): return FROM_KEYS(dict, [item])
    """,
    "init_subclass registry": """
        REGISTRY = {}
        class Plugin:
            def __init_subclass__(cls): REGISTRY[cls.__name__] = cls
        class Csv(Plugin): pass
        def handler(item): return REGISTRY
    """,
    "init_subclass with arguments": """
        class Plugin:
            def __init_subclass__(cls, *, name): cls.name = name
        class Csv(Plugin, name="csv"): pass
        def handler(item): return Csv.name, Csv
    """,
    "descriptor": """
        class Field:
            def __set_name__(self, owner, name): self.name = name
            def __get__(self, instance, owner): return self.name
        class Row:
            title = Field()
        def handler(item): return Row().title
    """,
    "nested class": "class Outer:\n    class Inner: pass\ndef handler(item): return Outer.Inner, Outer.Inner.__qualname__",
    "local class": """
        import dataclasses
        def make():
            @dataclasses.dataclass
            class Local:
                n: int
            return Local
        Made = make()
        def handler(item): return Made(item)
    """,
    "class made in the handler": """
        def handler(item):
            class Fresh:
                n = item
            return Fresh()
        check = lambda output: output.n == 2
    """,
    "redefined class": """
        class Row: version = 1
        item = Row()
        class Row: version = 2
        def handler(item): return type(item), Row, item.version
    """,
    "slots": """
        class Point:
            __slots__ = ("x", "__hidden")
            def __init__(self, x): self.x = self.__hidden = x
        def handler(item): return Point(item)
        check = lambda output: type(output) is Point and output._Point__hidden == output.x == 2
    """,
    "dataclass": """
        import dataclasses
        @dataclasses.dataclass
        class Row:
            n: int
            tags: list = dataclasses.field(default_factory=list)
        item = Row(1)
        def handler(item): return [{"deep": (dataclasses.replace(item, n=5), Row(2))}], dataclasses.asdict(item)
    """,
    "frozen slotted dataclass": """
        import dataclasses
        @dataclasses.dataclass(frozen=True, slots=True, order=True)
        class Key:
            n: int
        def handler(item): return {Key(item): {Key(1)}}, sorted([Key(2), Key(1)])
    """,
    "dataclass with InitVar": """
        import dataclasses, typing
        @dataclasses.dataclass(kw_only=True)
        class Row:
            scale: dataclasses.InitVar[int]
            unit: typing.ClassVar[str] = "m"
            n: int = 1
            def __post_init__(self, scale): self.n *= scale
        def handler(item): return Row(scale=item), Row.unit
    """,
    "table keyed by a class being rebuilt": """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Cell:
            n: int
            def name(self): return NAMES[self], self in Cell.CORNERS
        NAMES = {Cell(2): "two"}
        Cell.CORNERS = {Cell(2)}
        def handler(item): return Cell(item).name()
    """,
    "hash that needs globals": """
        import zlib
        SALT = b"s"
        class Word:
            def __init__(self, text): self.text = text
            def __eq__(self, other): return self.text == other.text
            def __hash__(self): return zlib.crc32(SALT + self.text)
            def known(self): return self in KNOWN
        KNOWN = frozenset([Word(b"a")])
        def handler(item): return Word(b"a").known()
    """,
    "NamedTuple": """
        import typing
        class Pair(typing.NamedTuple):
            a: int
            b: str = "b"
            def both(self): return self.a, self.b
        def handler(item): return Pair(item)._replace(b=str(Pair(1).both()))
    """,
    "namedtuple": "import collections\nP = collections.namedtuple('Other', 'x y')\ndef handler(item): return P(item, 1)",
    "TypedDict": "import typing\nclass Row(typing.TypedDict):\n    n: int\ndef handler(item): return Row(n=item), Row.__required_keys__",
    "Generic": """
        import dataclasses, typing
        T = typing.TypeVar("T")
        @dataclasses.dataclass
        class Box(typing.Generic[T]):
            value: T
        def handler(item): return Box[int](item)
    """,
    "Protocol": """
        import typing
        @typing.runtime_checkable
        class Sized(typing.Protocol):
            def __len__(self): ...
        def handler(item): return isinstance([], Sized), isinstance(item, Sized)
    """,
    "NewType": "import typing\nUserId = typing.NewType('UserId', int)\ndef handler(item: UserId): return UserId(item), UserId",
    "string annotations": """
        import dataclasses, typing
        from decimal import Decimal
        class Inner: pass
        @dataclasses.dataclass
        class Outer:
            inner: "typing.Optional[Inner]"
            cost: "list[Decimal]"
        def handler(item): return typing.get_type_hints(Outer)
    """,
    "Enum": """
        import enum
        class Colour(enum.Enum):
            RED = 1
            CRIMSON = 1
            BLUE = enum.auto()
            def shout(self): return self.name + "!"
        item = Colour.BLUE
        def handler(item): return item, item is Colour(2), Colour.CRIMSON, item.shout(), list(Colour)
    """,
    "Enum with __init__": """
        import enum
        class Planet(enum.Enum):
            EARTH = (5.9, 6.3)
            def __init__(self, mass, radius): self.mass, self.radius = mass, radius
            @property
            def dense(self): return self.mass / self.radius
        def handler(item): return Planet.EARTH, Planet.EARTH.dense
    """,
    "Enum with __new__": """
        import enum
        class Code(int, enum.Enum):
            def __new__(cls, number, phrase):
                member = int.__new__(cls, number)
                member._value_, member.phrase = number, phrase
                return member
            OK = 200, "fine"
        def handler(item): return Code(200), Code.OK.phrase, Code.OK + 1
    """,
    "Enum with _missing_ and a table": """
        import enum
        class Level(enum.StrEnum):
            LOW = enum.auto()
            @classmethod
            def _missing_(cls, value): return cls.LOW
            def weight(self): return WEIGHTS[self]
        WEIGHTS = {Level.LOW: 3}
        def handler(item): return Level("?"), Level.LOW.weight(), f"{Level.LOW}"
    """,
    "Flag": """
        import enum
        class Mode(enum.IntFlag):
            READ = 1
            WRITE = 2
            BOTH = 3
        item = Mode.READ | 8
        def handler(item): return item | Mode.WRITE, ~Mode.READ, Mode.BOTH
    """,
    "sentinel": "MISSING = object()\ndef handler(item): return MISSING\ncheck = lambda output: output is MISSING",
    "exception as a value": """
        class Refused(Exception):
            def __init__(self, code, url):
                super().__init__(f"{code} {url}")
                self.code = code
        def handler(item): return Refused(item, "/a")
        check = lambda output: type(output) is Refused and (output.code, str(output)) == (2, "2 /a")
    """,
    "container subclasses": """
        import collections
        class Bag(dict): pass
        class Text(str): pass
        def handler(item):
            return Bag(a=Text("t")), collections.Counter("aa"), collections.deque([1], 3)
        check = lambda output: type(output[0]) is Bag and type(output[0]["a"]) is Text
    """,
    "defaultdict of a lambda": """
        import collections
        def handler(item): return collections.defaultdict(lambda: item)
        check = lambda output: output["new"] == 2
    """,
    "function as an item and an output": """
        def double(n): return n * 2
        item = [double, lambda n: double(n) + 1]
        def handler(item): return item[0], item[1](3)
    """,
    "class known only from an item": """
        class Job:
            def work(self): return self, type(self).__name__
        item = Job()
        def handler(item): return item.work()
        check = lambda output: type(output[0]) is Job
    """,
    "getstate": """
        import threading
        class Client:
            def __init__(self): self.busy = threading.Event()
            def __getstate__(self): return {"tag": 1}
            def __setstate__(self, state): self.__init__()
        CLIENT = Client()
        def handler(item): return CLIENT.busy.is_set()
    """,
    "cycle": """
        class Node: pass
        def handler(item):
            node = Node()
            node.next = [node]
            return node
        check = lambda output: type(output) is Node and output.next[0] is output
    """,
    "pydantic": """
        import enum, pydantic
        class Kind(enum.Enum):
            A = "a"
        class Part(pydantic.BaseModel):
            kind: Kind = Kind.A
        class Order(pydantic.BaseModel):
            n: int = pydantic.Field(gt=0)
            parts: list[Part] = []
            _note: str = "private"
            @pydantic.field_validator("n")
            @classmethod
            def doubled(cls, n): return n * 2
        def handler(item): return [Order(n=str(item), parts=[{"kind": "a"}])], Order(n=1).model_dump_json()
    """,
    "attrs": """
        import attrs
        @attrs.define
        class Row:
            n: int = attrs.field(converter=int)
            tags: list = attrs.Factory(list)
        def handler(item): return attrs.evolve(Row(str(item)), tags=[1])
    """,
    "large array in a global": "import numpy\nTABLE = numpy.arange(10**6)\ndef handler(item): return int(TABLE[-item])",
    "DataFrame of the script's objects": """
        import enum, pandas
        Side = enum.Enum("Side", "LEFT RIGHT")
        def handler(item): return pandas.DataFrame({"side": [Side.LEFT], "n": [item]})
        check = lambda output: output.side[0] is Side.LEFT
    """,
}

CASES_SINCE_3_12 = {
    "type statement": """
        class Row: pass
        type Rows[T] = list[Row | T]
        class Box[T]:
            def get(self, value: T) -> Rows[T]: return value
        def handler[T](item: T): return Box[int]().get(item), Rows.__name__
    """,
}
