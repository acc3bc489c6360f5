// A small graph engine that knows nothing of PyTorch: text and addresses in, floats out.
//
// hand_off.py writes the text. Each line is a node: its name, its operator, its shape and its
// arguments. The last line names the results. Every tensor is float32 and contiguous.
//
//     x input [ 4 8 ]
//     total aten.sum.dim_IntList [ 4 1 ] %x [ 1 ] 1
//     share aten.div.Tensor [ 4 8 ] %x %total
//     return %share

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

using Shape = std::vector<int64_t>;
using Data = std::vector<float>;

struct Tensor {
    Shape shape;
    Data data;
};

struct Node;
using Operands = std::vector<const Tensor*>;
using Kernel = Data (*)(const Node&, const Operands&);

struct Node {
    Kernel kernel = nullptr;    // none for an input or a constant
    Shape shape;                // of its result
    std::vector<int> operands;  // positions of earlier nodes
    Shape dims;                 // its list argument, if it has one
    Data constant;              // a number in the text becomes a node of its own
};

struct Graph {
    std::vector<Node> nodes;
    std::vector<int> inputs, results;
};

// ---- Kernels ----

static int64_t count(const Shape& shape) {
    int64_t n = 1;
    for (int64_t size : shape) n *= size;
    return n;
}

// The strides that read a contiguous tensor as if it were broadcast to `rank` dimensions.
static Shape strides(const Shape& shape, size_t rank) {
    Shape result(rank, 0);
    int64_t step = 1;
    for (size_t k = 1; k <= shape.size(); step *= shape[shape.size() - k++])
        if (shape[shape.size() - k] != 1) result[rank - k] = step;
    return result;
}

// Where element number `i` of `shape` lies, in memory that has these strides.
static int64_t position(int64_t i, const Shape& shape, const Shape& steps) {
    int64_t place = 0;
    for (size_t d = shape.size(); d-- > 0; i /= shape[d]) place += i % shape[d] * steps[d];
    return place;
}

static Data strided(const Tensor& x, const Shape& shape, const Shape& steps) {
    Data result(count(shape));
    for (size_t i = 0; i < result.size(); i++) result[i] = x.data[position(i, shape, steps)];
    return result;
}

static Data broadcast(const Tensor& x, const Shape& shape) {
    return strided(x, shape, strides(x.shape, shape.size()));
}

static size_t axis(int64_t dim, const Tensor& x) { return dim < 0 ? dim + x.shape.size() : dim; }

static Data reshape(const Node&, const Operands& in) { return in[0]->data; }

static Data expand(const Node& node, const Operands& in) { return broadcast(*in[0], node.shape); }

static Data permute(const Node& node, const Operands& in) {
    Shape before = strides(in[0]->shape, node.shape.size()), steps;
    for (int64_t dim : node.dims) steps.push_back(before[axis(dim, *in[0])]);
    return strided(*in[0], node.shape, steps);
}

template <float (*f)(float)> Data unary(const Node&, const Operands& in) {
    Data result = in[0]->data;
    for (float& x : result) x = f(x);
    return result;
}

template <float (*f)(float, float)> Data binary(const Node& node, const Operands& in) {
    Data result = broadcast(*in[0], node.shape), other = broadcast(*in[1], node.shape);
    for (size_t i = 0; i < result.size(); i++) result[i] = f(result[i], other[i]);
    return result;
}

// Each element is combined into the one that it would be broadcast from. No dims means all.
static Data reduce(const Node& node, const Tensor& x, double start, double (*f)(double, double)) {
    Shape kept = node.dims.empty() ? Shape() : x.shape;
    if (!kept.empty())
        for (int64_t dim : node.dims) kept[axis(dim, x)] = 1;
    Shape steps = strides(kept, x.shape.size());
    std::vector<double> totals(count(kept), start);
    for (size_t i = 0; i < x.data.size(); i++) {
        double& total = totals[position(i, x.shape, steps)];
        total = f(total, x.data[i]);
    }
    return Data(totals.begin(), totals.end());
}

static Data sum(const Node& node, const Operands& in) {
    return reduce(node, *in[0], 0, [](double a, double b) { return a + b; });
}

static Data amax(const Node& node, const Operands& in) {
    auto larger = [](double a, double b) { return a < b || b != b ? b : a; };  // a NaN wins
    return reduce(node, *in[0], -INFINITY, larger);
}

static Data matmul(const Node& node, const Operands& in) {
    int64_t rows = node.shape[0], columns = node.shape[1], terms = in[0]->shape[1];
    const Data &a = in[0]->data, &b = in[1]->data;
    Data result(rows * columns, 0);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < terms; k++)
            for (int64_t j = 0; j < columns; j++)
                result[i * columns + j] += a[i * terms + k] * b[k * columns + j];
    return result;
}

static float add(float a, float b) { return a + b; }
static float subtract(float a, float b) { return a - b; }
static float multiply(float a, float b) { return a * b; }
static float divide(float a, float b) { return a / b; }
static float negate(float x) { return -x; }

static const std::map<std::string, Kernel> KERNELS = {
    {"aten.add.Tensor", binary<add>},      {"aten.sub.Tensor", binary<subtract>},
    {"aten.mul.Tensor", binary<multiply>}, {"aten.div.Tensor", binary<divide>},
    {"aten.neg.default", unary<negate>},   {"aten.exp.default", unary<expf>},
    {"aten.tanh.default", unary<tanhf>},   {"aten.erf.default", unary<erff>},
    {"aten.sum.dim_IntList", sum},         {"aten.amax.default", amax},
    {"aten.view.default", reshape},        {"aten.expand.default", expand},
    {"aten.alias.default", reshape},       {"aten.permute.default", permute},
    {"aten.mm.default", matmul},
};

// ---- Building a graph, and running it ----

static Shape parse_list(std::istream& words) {  // after its "["
    Shape list;
    for (std::string word; words >> word && word != "]";) list.push_back(std::stoll(word));
    return list;
}

static Graph parse(const std::string& text) {
    Graph graph;
    std::map<std::string, int> named;
    auto append = [&](const Node& node) {
        graph.nodes.push_back(node);
        return int(graph.nodes.size()) - 1;
    };
    std::istringstream lines(text);
    for (std::string line, name, op, word; std::getline(lines, line);) {
        std::istringstream words(line);
        words >> name;
        if (name == "return") {
            while (words >> word) graph.results.push_back(named.at(word));
            continue;
        }
        Node node;
        words >> op >> word;
        node.shape = parse_list(words);
        if (op != "input" && !KERNELS.count(op))
            throw std::invalid_argument("the engine has no kernel for " + op);
        while (words >> word) {
            if (word == "[") {
                node.dims = parse_list(words);
            } else if (word[0] == '%') {
                node.operands.push_back(named.at(word));
            } else {
                Node number;
                number.constant = {float(std::strtod(word.c_str(), nullptr))};
                node.operands.push_back(append(number));
            }
        }
        if (op != "input") node.kernel = KERNELS.at(op);
        named["%" + name] = append(node);
        if (op == "input") graph.inputs.push_back(named["%" + name]);
    }
    return graph;
}

static void run(const Graph& graph, const float** inputs, float** results) {
    std::vector<Tensor> values;
    for (const Node& node : graph.nodes) values.push_back({node.shape, node.constant});
    for (size_t k = 0; k < graph.inputs.size(); k++) {
        Tensor& x = values[graph.inputs[k]];
        x.data.assign(inputs[k], inputs[k] + count(x.shape));
    }
    for (size_t k = 0; k < graph.nodes.size(); k++) {
        const Node& node = graph.nodes[k];
        Operands operands;
        for (int earlier : node.operands) operands.push_back(&values[earlier]);
        if (node.kernel) values[k].data = node.kernel(node, operands);
    }
    for (size_t k = 0; k < graph.results.size(); k++) {
        const Data& data = values[graph.results[k]].data;
        std::copy(data.begin(), data.end(), results[k]);
    }
}

// ---- What Python calls. An exception must not cross into it, so each becomes a message. ----

static thread_local std::string error;

extern "C" const char* last_error() { return error.c_str(); }

extern "C" Graph* graph_create(const char* text) try {
    return new Graph(parse(text));
} catch (const std::exception& problem) {
    error = problem.what();
    return nullptr;
}

extern "C" int graph_run(const Graph* graph, const float** inputs, float** results) try {
    run(*graph, inputs, results);
    return 1;
} catch (const std::exception& problem) {
    error = problem.what();
    return 0;
}

extern "C" void graph_destroy(Graph* graph) { delete graph; }
